"""SQL that compares the staged records with the TYPO3 tables, and fills filefeed_change.

Each record is compared when it is staged. In a pipeline, that is just after the indexer has seen
the file, so an editor's later change to an unchanged file cannot be reverted. The records that
differ are compared again in the transaction.

Table aliases: `staged` is filefeed_stage, `pending` is filefeed_change, `file_row` is sys_file,
and `meta_row` is sys_file_metadata.
"""

from filefeed.index.format.record import MD5_PADDING, NULL_DIGEST
from filefeed.index.sql import change_rule
from filefeed.index.sql.dialects import SqlDialect
from filefeed.index.sql.schema import render_live_metadata_condition

TEMPORARY_TABLES = {
    # The records that differed when they were staged. had_row: their path had a sys_file row.
    "filefeed_difference": "record_index {primary_key}, had_row INT",
    # uid, meta_uid: the sys_file row at the record's path and its live metadata row; 0 if absent.
    # has_new_content: the file exists, and that sys_file row is absent or has another digest.
    "filefeed_change": """record_index BIGINT, uid BIGINT, meta_uid BIGINT, is_missing INT,
  has_new_content INT, is_stale INT, has_stale_type INT, has_stale_dimensions INT,
  PRIMARY KEY (record_index, uid), UNIQUE (uid, record_index)""",
}

_MD5_MESSAGE = (
    "idx-sql: the index has MD5 digests (--md5) but sys_file has SHA-1; nothing was changed"
)


def render_same_path_condition(alias: str) -> str:
    """Return the condition that `file_row` has the storage and identifier of the row `alias`."""
    return (
        f"file_row.storage = {alias}.storage AND file_row.identifier_hash = {alias}.identifier_hash"
    )


def render_stage_join(dialect: SqlDialect, table: str, alias: str) -> str:
    """Return a FROM clause that joins each row of `table`, named `alias`, with its record."""
    return f"""{table} {alias}
  {dialect.ordered_join} filefeed_stage staged ON staged.record_index = {alias}.record_index"""


def render_changed_records(dialect: SqlDialect) -> str:
    """Return a FROM clause that joins `pending` and `staged`."""
    return render_stage_join(dialect, "filefeed_change", "pending")


_ROW_JOINS = f"""LEFT JOIN sys_file file_row ON {render_same_path_condition("staged")}
  LEFT JOIN sys_file_metadata meta_row ON {render_live_metadata_condition("meta_row")}"""


def render_difference_search(dialect: SqlDialect, first_record_index: int) -> str:
    """Return SQL that adds the differing records from `first_record_index` on to their table.

    Any metadata row in the live workspace may add a record: the second comparison is the exact one.
    """
    return f"""\
{dialect.insert_ignore} INTO filefeed_difference
  SELECT staged.record_index, file_row.uid IS NOT NULL FROM filefeed_stage staged
  {_ROW_JOINS}
  WHERE staged.record_index >= {first_record_index} AND {change_rule.DIFFERS};
"""


def render_change_detection(source: str, condition: str = "1") -> str:
    """Return SQL that adds the records of `source` that require a change to filefeed_change.

    `source` is a FROM clause that defines the alias `staged`, and `condition` restricts its rows.
    A record that contradicts a newer row requires no change.
    """
    return f"""\
INSERT INTO filefeed_change
  SELECT staged.record_index, COALESCE(file_row.uid, 0), COALESCE(meta_row.uid, 0), staged.missing,
    staged.missing = 0 AND COALESCE(file_row.sha1 <> staged.sha1, 1),
    {change_rule.IS_STALE},
    {change_rule.HAS_STALE_TYPE},
    {change_rule.HAS_STALE_DIMENSIONS}
  FROM {source}
  {_ROW_JOINS}
  LEFT JOIN sys_file_metadata lower_meta_row
    ON {render_live_metadata_condition("lower_meta_row")} AND lower_meta_row.uid < meta_row.uid
  WHERE lower_meta_row.uid IS NULL AND {condition} AND {change_rule.DIFFERS}
    AND NOT COALESCE({change_rule.render_newer_row_condition("file_row")}
    AND (staged.missing OR {change_rule.IS_STALE}), 0);"""


def render_md5_check(dialect: SqlDialect) -> str:
    """Return SQL that fails if a record in filefeed_change has an MD5 and its row a SHA-1."""
    md5_pattern = f"'%{MD5_PADDING.decode()}'"
    condition = f"""EXISTS (SELECT 1 FROM {render_changed_records(dialect)}
  {dialect.ordered_join} sys_file file_row ON file_row.uid = pending.uid
  WHERE pending.uid > 0 AND staged.sha1 LIKE {md5_pattern}
    AND staged.sha1 <> '{NULL_DIGEST.decode()}'
    AND file_row.sha1 <> '' AND file_row.sha1 NOT LIKE {md5_pattern})"""
    return dialect.error_template.format(condition=condition, message=f"'{_MD5_MESSAGE}'")
