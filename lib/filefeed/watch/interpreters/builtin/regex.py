"""regex:PATTERN, whose named groups are the fields."""

from functools import partial

from filefeed.core.arguments import parse_regex
from filefeed.core.errors import UsageError
from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError, coerce_number


def create_format(pattern_source: str) -> Format:
    """Return the format for `pattern_source`. Raise UsageError if it is invalid."""
    pattern = parse_regex("regex", pattern_source)
    if not pattern.groupindex:
        raise UsageError("regex: the pattern needs a named group, such as (?P<level>\\w+)")

    def parse_groups(text_names: frozenset[str], text: str) -> Fields:
        if not (match := pattern.search(text)):
            raise ParseError("expected a match of the pattern", found=text)
        return {
            name: value if name in text_names else coerce_number(value)
            for name, value in match.groupdict().items()
            if value is not None
        }

    return Format(lambda context: partial(parse_groups, context.text_names))
