"""Read the configuration of a storage from TYPO3's sys_file_storage, and match a tree to it."""

import os
import re
from typing import Any, NamedTuple

import pymysql
from pymysql.constants.ER import NO_SUCH_TABLE

from filefeed.core.errors import FatalError
from filefeed.core.mysql import MySqlAddress
from filefeed.core.path_text import quote_path
from filefeed.index.settings import DEFAULT_PROCESSING_PATH, Settings

_FALLBACK_STORAGE = 0  # holds the files outside every configured storage, and has no row


class Storage(NamedTuple):
    """A row of sys_file_storage."""

    root_path: bytes  # absolute, or relative to the web root; empty if the driver has none
    is_case_sensitive: bool
    processing_storage: int  # the uid of the storage that contains `processing_path`
    processing_path: bytes  # see Settings.processing_paths


def read_storages(address: MySqlAddress) -> dict[int, Storage]:
    """Return the storages by uid. The result is empty if the database has no such table."""
    try:
        with address.connect() as connection:
            cursor = connection.cursor(pymysql.cursors.DictCursor)
            cursor.execute("SELECT * FROM sys_file_storage")
            rows = cursor.fetchall()
    except pymysql.Error as error:
        if error.args and error.args[0] == NO_SUCH_TABLE:
            return {}
        raise FatalError(address.format_error(error)) from None
    return {row["uid"]: _parse_storage(row) for row in rows if not row.get("deleted")}


def _parse_storage(row: dict[str, Any]) -> Storage:
    options = _parse_flexform(row["configuration"] or "", row["uid"])
    root_path = options.get("basePath", "")
    if root_path and options.get("pathType") == "relative":
        root_path = root_path.strip("/") or "."
    # "2:/previews/" names a directory of storage 2.
    prefix, _, directory = (row["processingfolder"] or "").strip().rpartition(":")
    processing_path = f"/{directory.strip('/')}/".encode() if directory else DEFAULT_PROCESSING_PATH
    return Storage(
        root_path=root_path.encode(),
        is_case_sensitive=options.get("caseSensitive") not in ("0", "", "false"),
        processing_storage=int(prefix) if prefix.isdecimal() else row["uid"],
        processing_path=processing_path,
    )


def _parse_flexform(xml: str, uid: int) -> dict[str, str]:
    """Return the values of the fields in `xml`, the configuration of storage `uid`."""
    from lxml import etree

    if not xml.strip():
        return {}
    try:
        root = etree.fromstring(xml.strip().encode(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise FatalError(
            f"sys_file_storage: invalid configuration of storage {uid}: {error.msg}"
        ) from None
    return {
        field.get("index", ""): field.findtext("value", "").strip() for field in root.iter("field")
    }


def apply_storage_settings(settings: Settings, storages: dict[int, Storage]) -> Settings:
    """Return `settings` with the letter case and the processing directories of its storage."""
    uid = settings.storage
    if not storages or uid == _FALLBACK_STORAGE:
        return settings
    if uid not in storages:
        uids = ", ".join(map(str, sorted(storages)))
        raise FatalError(f"--storage: expected a uid of sys_file_storage ({uids}), found {uid}")
    if settings.lowercase and storages[uid].is_case_sensitive:
        raise FatalError(f"--lowercase: storage {uid} is case-sensitive in sys_file_storage")
    return settings._replace(
        lowercase=not storages[uid].is_case_sensitive,
        processing_paths=[
            storage.processing_path
            for storage in storages.values()
            if storage.processing_storage == uid
        ],
    )


def check_storage_root(base_path: bytes, uid: int, storages: dict[int, Storage]) -> bool:
    """Return whether the paths show that `base_path` is the root of storage `uid`.

    Raise FatalError if they show that it is not. They show neither if this host mounts the
    storage under another name.
    """
    own_roots = _find_roots(storages[uid], base_path)
    if any(os.path.samefile(root, base_path) for root in own_roots):
        return True
    if own_roots:
        raise FatalError(
            f"{quote_path(base_path)}: the root of storage {uid} is {quote_path(own_roots[0])};"
            " check --base and --storage, or use --force"
        )
    for other_uid, storage in storages.items():
        if any(os.path.samefile(root, base_path) for root in _find_roots(storage, base_path)):
            raise FatalError(
                f"{quote_path(base_path)}: expected the root of storage {uid}, found that of"
                f" storage {other_uid}; check --storage, or use --force"
            )
    return False


def _find_roots(storage: Storage, base_path: bytes) -> list[bytes]:
    """Return the directories that could be the root of `storage`, the nearest first.

    The web root is unknown, so `base_path` and each of its ancestors are tried as the web root.
    """
    if storage.root_path in (b"", b"."):
        return []
    candidates = [
        os.path.normpath(os.path.join(path[: slash.end()], storage.root_path))
        for path in (os.path.realpath(base_path) + b"/", os.path.abspath(base_path) + b"/")
        for slash in re.finditer(b"/", path)
    ]
    return list(filter(os.path.isdir, reversed(candidates)))
