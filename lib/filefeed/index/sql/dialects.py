"""The syntax differences between MySQL and SQLite, for statements that are shared by both.

Shared statements obey the restrictions of both. MySQL allows one reference to a temporary table
per statement, and no subquery on the table being modified. SQLite runs them inside a trigger.
`+ 0` or LOWER() in a join condition stops the query planner from using an unselective index.
"""

from typing import NamedTuple


class SqlDialect(NamedTuple):
    """Keywords and `str.format` templates of one database system."""

    ordered_join: str  # an inner join whose table order the query planner cannot change
    insert_ignore: str  # skips a row that violates a unique key
    text_key_template: str  # converts text to an indexable value that is compared bytewise
    concat_template: str  # takes the operands, joined by `concat_separator`
    concat_separator: str
    error_template: str  # a statement that fails with `message` if `condition` is true
    update_template: str
    assignment_template: str  # one element of the SET clause of `update_template`
    column_types: dict[str, str]  # values of the placeholders in temporary table definitions
    table_options: str

    def render_concatenation(self, *expressions: str) -> str:
        """Return an expression that concatenates `expressions` as text."""
        return self.concat_template.format(self.concat_separator.join(expressions))

    def render_update(
        self, table: str, source: str, uid: str, values: dict[str, str], condition: str
    ) -> str:
        """Return an UPDATE of `table` from the rows of the join `source` that meet `condition`.

        The expression `uid` selects the row to update. `values` maps its columns to expressions.
        """
        assignments = ", ".join(
            self.assignment_template.format(column=column, value=value)
            for column, value in values.items()
        )
        select_list = ", ".join(f"{value} AS {column}" for column, value in values.items())
        return self.update_template.format(
            table=table,
            source=source,
            uid=uid,
            assignments=assignments,
            select_list=select_list,
            condition=condition,
        )

    def render_temporary_tables(self, columns_by_table: dict[str, str]) -> str:
        """Return a CREATE TEMPORARY TABLE statement for each item of `columns_by_table`."""
        return "".join(
            f"CREATE TEMPORARY TABLE {table} (\n"
            f"  {columns.format(**self.column_types)}){self.table_options};\n"
            for table, columns in columns_by_table.items()
        )


MYSQL = SqlDialect(
    ordered_join="STRAIGHT_JOIN",
    insert_ignore="INSERT IGNORE",
    text_key_template="UNHEX(SHA2(CONVERT({} USING utf8mb4), 224))",
    concat_template="CONCAT({})",
    concat_separator=", ",
    # MySQL has no conditional SIGNAL outside a stored program. The error for an invalid sql_mode
    # includes the rejected value, up to its first comma.
    error_template="SET SESSION sql_mode = IF({condition},\n  {message}, @@sql_mode);",
    update_template=(
        "UPDATE {source} STRAIGHT_JOIN {table} target ON target.uid = {uid}\n"
        "  SET {assignments}\n"
        "  WHERE {condition};"
    ),
    assignment_template="target.{column} = {value}",
    column_types={
        "primary_key": "BIGINT PRIMARY KEY",
        "utf8": " CHARACTER SET utf8mb4",
        "ascii": " CHARACTER SET ascii",  # can be compared with any collation, using its index
        "text_key": "BINARY(28)",
    },
    table_options=" ENGINE=InnoDB",
)
SQLITE = SqlDialect(
    ordered_join="CROSS JOIN",
    insert_ignore="INSERT OR IGNORE",
    text_key_template="{}",
    concat_template="({})",
    concat_separator=" || ",
    error_template="SELECT RAISE(ROLLBACK, {message})\n  WHERE {condition};",
    # Without the LIMIT, the planner may flatten the subquery and scan all of `table` in the join.
    update_template=(
        "UPDATE {table} SET {assignments}\n"
        "  FROM (SELECT {uid} AS uid, {select_list}\n"
        "  FROM {source} WHERE {condition} LIMIT -1) new_values"
        " WHERE {table}.uid = new_values.uid;"
    ),
    assignment_template="{column} = new_values.{column}",
    column_types={
        "primary_key": "INTEGER PRIMARY KEY",
        "utf8": "",
        "ascii": "",
        "text_key": "TEXT",
    },
    table_options="",
)
