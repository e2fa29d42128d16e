"""The stored read position of a file. `reading.fingerprint` computes and compares its hashes."""

from msgspec import Struct, field


class RecordIdRef(Struct, array_like=True, eq=False):
    """A reference to the id of a record that a later record may replace.

    The id is assigned when the record is committed. It stays 0 if the interpreter drops the record.
    """

    id: int = 0
    more_ids: tuple[int, ...] = ()  # of the other records in the same group of lines


class Position(Struct, omit_defaults=True, eq=False):
    """How much of a file is stored, and a fingerprint that identifies the file under any name.

    A position is *attached* while it belongs to a file, and *orphaned* after that file was deleted,
    truncated or moved out of the watch. Offsets count bytes after decompression.

    The JSON keys and their meanings are the stored format of filefeed-collection(5). To rename an
    attribute, keep its key with `field(name=...)`.
    """

    number: int  # unique within the watch
    path: bytes = b""  # where the file was last seen
    device: int = 0
    inode: int = 0  # 0 if the file is known to be deleted
    generation: int = 0  # of the inode, or else its birth time in nanoseconds
    mtime_ns: int = field(default=0, name="mtime")  # when `offset` last advanced
    is_included: bool = field(default=False, name="wanted")  # the options select `path`
    attached_at: float = field(default=0, name="born")  # Unix time
    # Unix time; 0 while it is attached, and until the files that may continue it are matched.
    orphaned_at: float = field(default=0, name="lost")
    # Set once a file is stored completely: a compressed file, or any file in file mode.
    stat_signature: str = field(default="", name="stamp")
    ctime_ns: int = field(default=0, name="ctime")  # when --once had read the file to its end
    start_offset: int = field(default=0, name="start")  # of the first byte that is not NUL

    # The fingerprint.
    prefix: bytes = field(default=b"", name="head")  # the first bytes from `start_offset`
    # With --no-text, `prefix` has only the bytes that a BOM can take, and these replace the rest.
    prefix_size: int = field(default=0, name="head_size")
    prefix_hash: str = field(default="", name="head_hash")
    prefix_line_hashes: bytes = field(default=b"", name="head_lines")
    sample_hashes: tuple[str, ...] = field(default=(), name="marks")
    tail_hash: str = field(default="", name="tail")  # of the bytes before `offset`
    line_hashes: bytes = field(default=b"", name="lines")  # of the lines before `resume_offset`

    offset: int = 0  # the end of the stored content
    # The last stored record, if the writer may still continue it.
    incomplete_size: int = field(default=0, name="unfinished")
    record_ref: RecordIdRef | None = field(default=None, name="record")
    record_hash: str = field(default="", name="text")
    stored_at: int = field(default=0, name="stored")  # file mode: Unix time of the record
    # The start of that record, if it is in the file that this one succeeds.
    carried_data: bytes = field(default=b"", name="carried")

    csv_header: str = field(default="", name="header")  # the separator, then the header row
    is_skipping_line: bool = field(default=False, name="skipping")  # inside an oversized line
    # A compressed file that was skipped at the first start.
    is_ignored: bool = field(default=False, name="ignored")
    is_binary: bool = field(default=False, name="binary")  # the file is skipped as not text
    # The content was copied by an editor or a compressor, and the copy has a position of its own.
    is_forked: bool = field(default=False, name="forked")
    is_copied: bool = field(default=False, name="copied")  # a rotation has a copy of its start
    # Why the position is orphaned, if that is known: its inode has other content, or its path was
    # removed, and not replaced by a rename.
    is_overwritten: bool = field(default=False, name="overwritten")
    is_deleted: bool = field(default=False, name="deleted")

    @property
    def resume_offset(self) -> int:
        """Where the next read starts: at the incomplete record if there is one, else `offset`."""
        return self.offset - self.incomplete_size

    @property
    def is_unread(self) -> bool:
        return self.offset <= self.start_offset and not self.carried_data

    @property
    def first_bytes(self) -> bytes:
        """The start of the file for BOM detection: `prefix` with up to 4 leading NULs restored."""
        return bytes(min(self.start_offset, 4)) + self.prefix

    @property
    def file_mtime(self) -> float:
        """File mode only: the mtime of the stored file, which is kept in `attached_at`."""
        return self.attached_at

    @file_mtime.setter
    def file_mtime(self, mtime: float) -> None:
        self.attached_at = mtime


# Positions to store, by number. None deletes the position with that number.
type PositionUpdates = dict[int, Position | None]
