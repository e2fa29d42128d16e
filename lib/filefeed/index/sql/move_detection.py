"""SQL that matches the rows of moved files to their new paths, and fills filefeed_move.

A move pairs two candidates that have the same content:

- a source: a sys_file row whose file has left its path. Its candidate_id is the row's uid.
- a destination: a staged record whose content is new at its path. Its candidate_id is
  -1 - record_index, which is always negative.

Candidates are paired in rounds. Each round accepts weaker evidence than the previous one.
On the same evidence, a source that this load found missing precedes one that already was.
"""

from filefeed.index.sql.change_detection import render_changed_records
from filefeed.index.sql.dialects import SqlDialect

TEMPORARY_TABLES = {
    # Contents that are new at some path.
    # min_tstamp: of the records that have this content at a new path.
    # has_duplicate: a file with this content stays at its path.
    "filefeed_content": """content_id {primary_key}, storage INT, sha1 CHAR(40){ascii},
  min_tstamp BIGINT, has_duplicate INT, UNIQUE (sha1, storage)""",
    # occupant_uid: the row that is not flagged as missing at `path`, or 0 if there is none.
    # already_missing: an earlier load flagged this source as missing.
    "filefeed_move_candidate": """candidate_id {primary_key}, content_id BIGINT, mtime BIGINT,
  ctime BIGINT, occupant_uid BIGINT, path TEXT{utf8}, is_empty INT, has_duplicate INT,
  already_missing INT, UNIQUE (content_id, candidate_id)""",
    # Every division of the path of an unpaired candidate into a prefix and a suffix.
    # split_offset: the position in the path at which the suffix starts.
    # path_rank: the position of the path in byte order.
    # needs_mtime: this row may be paired only with one that has the same mtime.
    "filefeed_path_split": """candidate_id BIGINT, split_offset INT, content_id BIGINT,
  mtime BIGINT, ctime BIGINT, occupant_uid BIGINT, already_missing INT, path_rank BIGINT,
  prefix {text_key}, suffix {text_key}, suffix_length INT, needs_mtime INT,
  PRIMARY KEY (candidate_id, split_offset)""",
    "filefeed_directory_rename": "old_prefix {text_key} PRIMARY KEY, new_prefix {text_key}",
    # The result: row `uid` moves to the path of record `record_index`.
    # source_uid, target_uid: the occupant_uid of the old path and of the new path.
    "filefeed_move": """uid {primary_key}, record_index BIGINT UNIQUE, source_uid BIGINT,
  target_uid BIGINT""",
    # The moves between two occupied paths, as edges in both directions.
    "filefeed_move_link": "from_uid BIGINT, to_uid BIGINT, PRIMARY KEY (from_uid, to_uid)",
    # The occupants that must stay at their paths.
    "filefeed_blocked_move": "uid {primary_key}",
}

_END_OF_PATH = 65536  # the split offset that gives an empty suffix; no path is this long

# True for a group of exactly one destination and one source.
_IS_UNIQUE_PAIR = "COUNT(*) = 2 AND MIN(candidate_id) < 0 AND MAX(candidate_id) > 0"
_DELETE_PAIRED_SPLITS = """\
DELETE FROM filefeed_path_split WHERE candidate_id IN (SELECT uid FROM filefeed_move);
DELETE FROM filefeed_path_split
  WHERE -1 - candidate_id IN (SELECT record_index FROM filefeed_move);
"""


def render_content_search(dialect: SqlDialect) -> str:
    """Return SQL that fills filefeed_content with the new contents that some sys_file row has."""
    return f"""\
INSERT INTO filefeed_content (content_id, storage, sha1, min_tstamp)
  SELECT MIN(staged.record_index), staged.storage, staged.sha1, MIN(staged.tstamp)
  FROM {render_changed_records(dialect)}
  WHERE pending.has_new_content
    AND (SELECT 1 FROM sys_file file_row WHERE file_row.sha1 = staged.sha1 LIMIT 1)
  GROUP BY staged.storage, staged.sha1;
"""


def render_move_detection(dialect: SqlDialect) -> str:
    """Return the statements that fill filefeed_move from filefeed_change and filefeed_content."""
    scopes = "already_missing = 0", "1"
    rounds = [
        *(pairing for scope in scopes for pairing in _render_mtime_rounds(dialect, scope)),
        *(
            _render_ordered_pairing(
                dialect, "content_id, suffix", f"{scope} AND occupant_uid = 0 AND NOT needs_mtime"
            )
            for scope in scopes
        ),
    ]
    return (
        _render_candidate_search(dialect)
        + _render_path_splitting(dialect)
        + _DELETE_PAIRED_SPLITS.join(rounds)
    )


def _render_mtime_rounds(dialect: SqlDialect, scope: str) -> list[str]:
    """Return the rounds that require an equal mtime, for the path splits that meet `scope`."""
    is_vacant = f"{scope} AND occupant_uid = 0"
    splits_with_renames = """filefeed_path_split
  LEFT JOIN filefeed_directory_rename ON candidate_id > 0 AND old_prefix = prefix"""
    return [
        _render_rename_detection(dialect, is_vacant)
        # The files in a renamed directory keep their ctime, which a copy cannot do.
        + _render_unique_pairing(
            dialect, "content_id, mtime, ctime, suffix", f"{is_vacant} AND suffix_length > 0"
        ),
        # Apply the directory renames that other files have shown, deepest directory first.
        _render_unique_pairing(
            dialect,
            "content_id, mtime, COALESCE(new_prefix, prefix), suffix",
            f"{is_vacant} AND (candidate_id < 0 OR new_prefix IS NOT NULL)",
            source=splits_with_renames,
            suffix_order="ASC",
        ),
        _render_ordered_pairing(dialect, "content_id, mtime, suffix", is_vacant),
        # Only this round includes occupied paths, to detect files that have swapped paths.
        _render_unique_pairing(dialect, "content_id, mtime, suffix", scope)
        + _render_blocked_move_removal(dialect),
    ]


def _render_unique_pairing(
    dialect: SqlDialect,
    group_key: str,
    condition: str,
    source: str = "filefeed_path_split",
    suffix_order: str = "DESC",
) -> str:
    """Return SQL that pairs a source and a destination if no third row has their `group_key`.

    It considers the rows of `source` that meet `condition`. The unique keys of filefeed_move
    reject a second pair for a candidate, so `suffix_order` decides whether the longest common
    suffix (DESC) or the shortest (ASC) takes precedence.
    """
    return f"""\
{dialect.insert_ignore} INTO filefeed_move (uid, record_index, source_uid, target_uid)
  SELECT MAX(candidate_id), -1 - MIN(candidate_id), SUM((candidate_id > 0) * occupant_uid),
    SUM((candidate_id < 0) * occupant_uid)
  FROM {source}
  WHERE {condition} GROUP BY {group_key}
  HAVING {_IS_UNIQUE_PAIR}
  ORDER BY MAX(suffix_length) {suffix_order}, MAX(candidate_id);
"""


def _render_ordered_pairing(dialect: SqlDialect, group_key: str, condition: str) -> str:
    """Return SQL that pairs the nth source with the nth destination of a group, in path order.

    It runs twice, because a pair is rejected if one of its candidates is paired in another group.
    """
    ranked_splits = f"""(
    SELECT path_split.*, ROW_NUMBER() OVER (
      PARTITION BY {group_key}, candidate_id > 0 ORDER BY path_rank) AS group_rank
    FROM filefeed_path_split path_split WHERE {condition}) ranked"""
    pairing = _render_unique_pairing(dialect, f"{group_key}, group_rank", "1", ranked_splits)
    return pairing + _DELETE_PAIRED_SPLITS + pairing


def _render_candidate_search(dialect: SqlDialect) -> str:
    """Return SQL that adds the sources and the destinations to filefeed_move_candidate.

    has_duplicate is computed by a subquery, not by MAX() OVER a window, because MariaDB scans
    the whole window for each row.
    """
    join = dialect.ordered_join
    return f"""\
UPDATE filefeed_content SET has_duplicate = COALESCE((
  SELECT 1 FROM sys_file file_row LEFT JOIN filefeed_change pending ON pending.uid = file_row.uid
  WHERE file_row.sha1 = filefeed_content.sha1 AND file_row.storage + 0 = filefeed_content.storage
    AND file_row.missing = 0 AND NOT COALESCE(pending.has_new_content, 0) LIMIT 1), 0);
INSERT INTO filefeed_move_candidate
  SELECT MIN(file_row.uid), content.content_id, MAX(file_row.modification_date),
    MAX(file_row.creation_date), MIN((file_row.missing = 0) * file_row.uid),
    MAX(file_row.identifier), MAX(file_row.size = 0), MAX(content.has_duplicate),
    MIN(pending.uid IS NULL)
  FROM filefeed_content content
  {join} sys_file file_row
    ON file_row.sha1 = content.sha1 AND file_row.storage + 0 = content.storage
  LEFT JOIN filefeed_change pending ON pending.uid = file_row.uid
  WHERE CASE WHEN file_row.missing = 0 THEN pending.has_new_content
    ELSE COALESCE(pending.is_missing, 1) END
  GROUP BY content.content_id, file_row.identifier_hash;
DELETE FROM filefeed_content
  WHERE content_id NOT IN (SELECT content_id FROM filefeed_move_candidate);
INSERT INTO filefeed_move_candidate
  SELECT -1 - staged.record_index, MAX(content.content_id), MAX(staged.modification_date),
    MAX(staged.creation_date), COALESCE(MIN(file_row.uid), 0), MAX(staged.identifier), 0, 0, 0
  FROM {render_changed_records(dialect)}
  {join} filefeed_content content
    ON content.sha1 = staged.sha1 AND content.storage = staged.storage
  LEFT JOIN sys_file file_row ON file_row.uid = pending.uid AND file_row.missing = 0
  WHERE pending.has_new_content GROUP BY staged.record_index;
"""


def _render_path_splitting(dialect: SqlDialect) -> str:
    """Return SQL that splits the path of each candidate before each slash and at its end.

    The empty suffix pairs files whose names differ. If a duplicate stays at its path, a file with
    a new name is more likely a copy than a move. The empty suffix then requires an equal mtime,
    and is omitted for a source that was already missing.
    """
    candidate_columns = """candidate_id, content_id, mtime, ctime, occupant_uid, path, is_empty,
      has_duplicate, already_missing"""
    prefix = "SUBSTR(path, 1, split_offset - 1)"
    suffix = "SUBSTR(path, split_offset)"
    next_slash_distance = "INSTR(SUBSTR(path, split_offset + 1), '/')"
    return f"""\
INSERT INTO filefeed_path_split
  SELECT candidate_id, split_offset, content_id, mtime, ctime, occupant_uid, already_missing,
    path_rank, {dialect.text_key_template.format(prefix)},
    {dialect.text_key_template.format(suffix)}, LENGTH({suffix}),
    is_empty OR (has_duplicate AND split_offset = {_END_OF_PATH})
  FROM (WITH RECURSIVE splits AS (
    SELECT {candidate_columns}, 1 AS split_offset,
      ROW_NUMBER() OVER (ORDER BY HEX(path), candidate_id) AS path_rank
    FROM filefeed_move_candidate
    UNION ALL SELECT {candidate_columns},
      CASE {next_slash_distance} WHEN 0 THEN {_END_OF_PATH}
        ELSE split_offset + {next_slash_distance} END, path_rank
    FROM splits WHERE split_offset < {_END_OF_PATH}) SELECT * FROM splits) all_splits
  WHERE NOT (has_duplicate AND already_missing AND split_offset = {_END_OF_PATH});
"""


def _render_rename_detection(dialect: SqlDialect, condition: str) -> str:
    """Return SQL that infers directory renames from the unambiguous pairs that meet `condition`.

    If the files of a directory moved to several new prefixes, the most frequent one is used.
    """
    return f"""\
{dialect.insert_ignore} INTO filefeed_directory_rename
  SELECT old_prefix, new_prefix FROM (
    SELECT MAX(CASE WHEN candidate_id > 0 THEN prefix END) AS old_prefix,
      MAX(CASE WHEN candidate_id < 0 THEN prefix END) AS new_prefix
    FROM filefeed_path_split WHERE {condition} AND suffix_length > 0
    GROUP BY content_id, mtime, suffix
    HAVING {_IS_UNIQUE_PAIR}) unique_pairs
  GROUP BY old_prefix, new_prefix ORDER BY COUNT(*) DESC, new_prefix;
"""


def _render_blocked_move_removal(dialect: SqlDialect) -> str:
    """Return SQL that deletes the moves that would take a uid from a path that still has a file.

    An occupant may move only if another moved file takes its path, as in a swap, so it must occur
    in exactly two moves. Otherwise its file was edited or overwritten, and its row stays. That
    also blocks every move that is linked to it, directly or transitively.
    """
    edges = """(
    SELECT CASE is_reversed WHEN 0 THEN source_uid ELSE target_uid END AS from_uid,
      CASE is_reversed WHEN 0 THEN target_uid ELSE source_uid END AS to_uid
    FROM filefeed_move CROSS JOIN (SELECT 0 AS is_reversed UNION SELECT 1) directions) edges"""
    return f"""\
{dialect.insert_ignore} INTO filefeed_move_link SELECT from_uid, to_uid FROM {edges}
  WHERE from_uid > 0 AND to_uid > 0;
INSERT INTO filefeed_blocked_move SELECT uid FROM (WITH RECURSIVE blocked AS (
  SELECT from_uid AS uid FROM {edges}
  WHERE from_uid > 0 GROUP BY from_uid HAVING COUNT(*) <> 2
  UNION SELECT link.to_uid FROM blocked
  {dialect.ordered_join} filefeed_move_link link ON link.from_uid = blocked.uid)
  SELECT uid FROM blocked) all_blocked;
DELETE FROM filefeed_move
  WHERE CASE source_uid WHEN 0 THEN target_uid ELSE source_uid END
    IN (SELECT uid FROM filefeed_blocked_move);
DELETE FROM filefeed_move_link;
DELETE FROM filefeed_blocked_move;
"""
