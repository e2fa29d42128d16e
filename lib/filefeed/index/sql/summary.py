"""--summary: a query that counts the files that a load has changed."""

from filefeed.index.sql.dialects import SqlDialect


def render_summary_query(dialect: SqlDialect) -> str:
    """Return a SELECT whose result is one line, such as "3 new, 1 changed, 0 moved, 2 missing".

    Each file is counted once: the old and the new path of a moved file count only as a move.
    """

    def render_count(condition: str) -> str:
        return f"COUNT(DISTINCT CASE WHEN {condition} THEN pending.record_index END)"

    text = dialect.render_concatenation(
        render_count("pending.uid = 0"), "' new, '",
        render_count("pending.uid > 0 AND NOT pending.is_missing"), "' changed, '",
        "(SELECT COUNT(*) FROM filefeed_move)", "' moved, '",
        render_count("pending.is_missing"), "' missing'",
    )  # fmt: skip
    return f"""\
SELECT {text} AS files
  FROM filefeed_change pending LEFT JOIN filefeed_moved_row moved ON moved.uid = pending.uid
  WHERE moved.uid IS NULL;
"""
