"""The statements around the upsert that serialize concurrent loads and make each one atomic."""

from collections.abc import Callable
from typing import NamedTuple

from filefeed.index.sql import staging, upsert
from filefeed.index.sql.dialects import MYSQL, SQLITE, SqlDialect

_ABORT_MESSAGE = "idx-sql: the input is incomplete or malformed; nothing was changed"
_LOCK_TIMEOUT_SECONDS = 86400  # how long a load waits for another load to finish
_TEMPORARY_TABLES = staging.TEMPORARY_TABLES | upsert.TEMPORARY_TABLES


class TransactionScript(NamedTuple):
    """The parts of the SQL script that precede and follow the staged rows, in one dialect."""

    dialect: SqlDialect
    prologue: str  # configures the session and creates the temporary tables
    render_transaction: Callable[[int], str]  # takes the number of staged rows
    epilogue: str  # drops the temporary tables
    abort: str  # fails in the database client, so that the pipeline fails


# Only the strictness of sql_mode is preserved: the tables of an old TYPO3 may require it off.
_MYSQL_PROLOGUE = f"""\
SET NAMES utf8mb4;
SET SESSION sql_mode = IF(@@sql_mode LIKE '%STRICT%', 'STRICT_ALL_TABLES', SPACE(0)),
  autocommit = 1, sql_safe_updates = 0, sql_big_selects = 1, wait_timeout = 604800
  /*M! , max_recursive_iterations = 4294967295 */
  /*!80003 , cte_max_recursion_depth = 4294967295 */;
-- At this isolation level, rows that are only read are not locked.
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET @unencodable_count = 0;
{MYSQL.render_temporary_tables(_TEMPORARY_TABLES)}"""

_MYSQL_REMOVE_UNENCODABLE = """\
-- Find the names that the character set of sys_file cannot encode, using a copy of its columns.
CREATE TEMPORARY TABLE filefeed_unencodable (record_index BIGINT PRIMARY KEY) ENGINE=InnoDB
  AS SELECT 0 AS record_index, identifier, name FROM sys_file LIMIT 0;
INSERT IGNORE INTO filefeed_unencodable (record_index, identifier, name)
  SELECT record_index, identifier, name FROM filefeed_stage
  WHERE LENGTH(identifier) + LENGTH(name) > CHAR_LENGTH(identifier) + CHAR_LENGTH(name);
DELETE encoded FROM filefeed_unencodable encoded
  JOIN filefeed_stage staged ON staged.record_index = encoded.record_index
  WHERE HEX(CONVERT(encoded.identifier USING utf8mb4)) = HEX(staged.identifier)
  AND HEX(CONVERT(encoded.name USING utf8mb4)) = HEX(staged.name);
SELECT staged.identifier AS 'idx-sql: skipped; the character set of sys_file cannot encode it'
  FROM filefeed_unencodable encoded
  JOIN filefeed_stage staged ON staged.record_index = encoded.record_index;
DELETE staged FROM filefeed_unencodable encoded
  JOIN filefeed_stage staged ON staged.record_index = encoded.record_index;
SET @unencodable_count = (SELECT COUNT(*) FROM filefeed_unencodable);
DROP TEMPORARY TABLE filefeed_unencodable;
"""


def _render_mysql_transaction(staged_row_count: int) -> str:
    """Return SQL that runs the upsert in one transaction, under a lock named after the database.

    `staged_row_count` is unused, because the mysql client stops at the first failed INSERT.
    """
    lock_name = "CONCAT('filefeed.', LEFT(DATABASE(), 48))"
    lock_acquisition = MYSQL.error_template.format(
        condition=f"NOT GET_LOCK({lock_name}, {_LOCK_TIMEOUT_SECONDS}) <=> 1",
        message="'idx-sql: another load holds the lock'",
    )
    return f"""\
{_MYSQL_REMOVE_UNENCODABLE}\
{lock_acquisition}
START TRANSACTION;
{upsert.render_upsert(MYSQL)}\
COMMIT;
DO RELEASE_LOCK({lock_name});
"""


_MYSQL_UNENCODABLE_CHECK = MYSQL.error_template.format(
    condition="@unencodable_count",
    message="CONCAT('idx-sql: loaded all but ', @unencodable_count, ' that need utf8mb4')",
)
_MYSQL_EPILOGUE = f"""\
DROP TEMPORARY TABLE {", ".join(_TEMPORARY_TABLES)};
{_MYSQL_UNENCODABLE_CHECK}
"""

# The pragma takes effect when it is compiled. EXPLAIN QUERY PLAN prevents it from running, which
# would print its value and cause cron to send mail.
_SQLITE_PROLOGUE = f"""\
EXPLAIN QUERY PLAN PRAGMA busy_timeout = {_LOCK_TIMEOUT_SECONDS * 1000};
{SQLITE.render_temporary_tables(_TEMPORARY_TABLES)}\
CREATE TEMPORARY TABLE filefeed_load (expected_row_count INT,
  CONSTRAINT "{_ABORT_MESSAGE}" CHECK (expected_row_count >= 0));
"""


def _render_sqlite_transaction(staged_row_count: int) -> str:
    """Return SQL that runs the upsert if filefeed_stage has exactly `staged_row_count` rows.

    The sqlite3 client continues after an error, and would reach the COMMIT. A trigger makes the
    upsert a single statement, which fails atomically.
    """
    row_count_check = SQLITE.error_template.format(
        condition="NEW.expected_row_count <> (SELECT COUNT(*) FROM filefeed_stage)",
        message=f"'{_ABORT_MESSAGE}'",
    )
    return f"""\
CREATE TEMPORARY TRIGGER filefeed_upsert AFTER INSERT ON filefeed_load BEGIN
{row_count_check}
{upsert.render_upsert(SQLITE)}\
END;
BEGIN IMMEDIATE;
INSERT INTO filefeed_load VALUES ({staged_row_count});
COMMIT;
"""


SCRIPTS_BY_DIALECT = {
    "mysql": TransactionScript(
        dialect=MYSQL,
        prologue=_MYSQL_PROLOGUE,
        render_transaction=_render_mysql_transaction,
        epilogue=_MYSQL_EPILOGUE,
        abort=f"SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{_ABORT_MESSAGE}';\n",
    ),
    "sqlite": TransactionScript(
        dialect=SQLITE,
        prologue=_SQLITE_PROLOGUE,
        render_transaction=_render_sqlite_transaction,
        epilogue="".join(
            f"DROP TABLE {table};\n" for table in ["filefeed_load", *_TEMPORARY_TABLES]
        ),
        abort="INSERT INTO filefeed_load VALUES (-1);\n",
    ),
}
