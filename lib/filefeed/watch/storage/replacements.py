"""The table _replacements, which tells a reader that a record it has already read was replaced.

A row has the id of the record, the last_id of the collection at that time, and a revision that
increases with each replacement. The functions require a transaction.
"""

from filefeed.watch.storage.base import Store


def add_replacements(store: Store, ids: list[int], last_id: int) -> None:
    """Record that `ids` are replaced now, when the collection ends at `last_id`."""
    rows = [
        (store.collection_name, record_id, last_id, revision)
        for revision, record_id in enumerate(ids, _get_last_revision(store) + 1)
    ]
    store.execute_many("REPLACE INTO _replacements VALUES (?, ?, ?, ?)", rows)


def find_replacements(store: Store, last_read_id: int, last_revision: int) -> dict[int, int]:
    """Return the revision by id of each record that may have changed since a reader read it."""
    query = (
        "SELECT id, revision FROM _replacements"
        " WHERE collection = ? AND last_id >= ? AND revision > ?"
    )
    return dict(store.execute(query, store.collection_name, last_read_id, last_revision))


def delete_obsolete_replacements(store: Store, first_id: int, last_id: int) -> None:
    """Delete the rows of deleted records between two ids, but keep the last revision."""
    store.execute(
        "DELETE FROM _replacements WHERE collection = ? AND id BETWEEN ? AND ? AND revision < ?"
        f" AND NOT EXISTS (SELECT 1 FROM {store.table} AS record"
        " WHERE record._id = _replacements.id)",
        store.collection_name,
        first_id,
        last_id,
        _get_last_revision(store),
    )


def _get_last_revision(store: Store) -> int:
    query = (
        "SELECT revision FROM _replacements WHERE collection = ?"
        " ORDER BY last_id DESC, revision DESC LIMIT 1"
    )
    rows = store.execute(query, store.collection_name)
    return rows[0][0] if rows else 0
