"""Convert the times in logs to UTC, as text that sorts chronologically.

The result is 2027-01-05T09:00:00+00:00, or 2027-01-05T09:00:00.250000+00:00 with a fraction. Both
forms sort together because "+" precedes ".", which the suffix "Z" would not.
"""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from filefeed.watch.interpreters.base import ParseError

UTC_SUFFIX = "+00:00"
MINUTE_LENGTH = len("2027-01-05T09:00")

_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_MAX_CLOCK_SKEW = timedelta(days=2)  # by which a logged time may be later than the file's mtime
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)

_CLOCK = r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)"
_ZONE = r" ?(?P<zone>[-+]\d\d(?::?\d\d)?|Z|UTC|GMT)?"
_MONTH = r"(?P<month>[a-z]{3})[a-z]*"
_WEEKDAY = r"(?:[a-z]{3,9},? )?"
_PATTERN_SOURCES = (
    # 05/Jan/2027:10:00:00 +0100, and Tue, 5 Jan 2027 10:00:00 GMT
    rf"{_WEEKDAY}(?P<day>\d\d?)[-/ ]{_MONTH}[-/ ](?P<year>\d{{4}})(?:[: ]{_CLOCK}{_ZONE})?",
    # Jan  5 10:00:00, with an optional year before the clock
    rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?),? (?:(?P<year>\d{{4}}) )?{_CLOCK}{_ZONE}",
    # Tue Jan  5 10:00:00 2027
    rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    # 2027/01/05 10:00:00 UTC
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:[T ]{_CLOCK}{_ZONE})?",
)


def get_latest_date(mtime: float) -> date:
    """Return the latest date that a time without a year can have in a file with `mtime`."""
    return date.fromtimestamp(mtime) + _MAX_CLOCK_SKEW


@lru_cache(256)
def convert_to_utc(text: str, latest_date: date | None = None) -> str:
    """Return the time `text` in UTC, or raise ParseError.

    A time without a zone is local. One without a year is the last such time up to `latest_date`.
    """
    try:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            time = datetime.fromisoformat(_rewrite_as_iso(text, latest_date))
        return time.astimezone(UTC).isoformat()
    except ValueError, OverflowError:
        raise ParseError("expected a valid time", found=text) from None


def format_unix_time(microseconds: int) -> str:
    """Return the time `microseconds` after 1970 in UTC."""
    return (_UNIX_EPOCH + timedelta(microseconds=microseconds)).isoformat()


def _rewrite_as_iso(text: str, latest_date: date | None) -> str:
    """Return `text` in ISO 8601 syntax. Raise ValueError if it matches no known pattern."""
    for source in _PATTERN_SOURCES:
        if match := re.fullmatch(source, text, re.ASCII | re.IGNORECASE):
            break
    else:
        raise ValueError(text)
    month, day = _MONTH_NUMBERS.get(match["month"].lower()) or int(match["month"]), match["day"]
    year = match["year"] or _infer_year(month, int(day), latest_date)
    hour, _, rest = (match["clock"] or "00:00").partition(":")
    zone = UTC_SUFFIX if (match["zone"] or "").isalpha() else match["zone"] or ""
    return f"{year}-{month:02}-{day:0>2}T{hour:0>2}:{rest}{zone}"


def _infer_year(month: int, day: int, latest_date: date | None) -> int:
    if not latest_date:
        raise ValueError("the year is missing")
    year = latest_date.year - ((month, day) > (latest_date.month, latest_date.day))
    while (month, day) == (2, 29) and year % 4:
        year -= 1
    return year
