"""Parse the dates and times in a user's table, in the many forms that people write them."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

from dateutil import parser

from silo_core.errors import InputError, quoted

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d{1,2})\s*([./ -])\s*(\d{1,2})\s*\2\s*(\d{4}|\d{2})(?!\d|:)")
"""A date such as 31/12/2024. It may be anywhere in the cell, since a weekday or the time may come first."""
_YEAR_FIRST = re.compile(r"^(?:\D*|\d+:[\d:]+\D+)\d{4}\s*([./ -])\s*\d{1,2}\s*\1\s*\d{1,2}(?![\d:])|^\d{8}\D")
"""A date such as 2024-12-31, at the start of the cell or after a weekday or the time."""
_SHORT_YEAR = re.compile(r"\d\d([./-])\d\d\1\d\d(?!\d)")
_COMPACT_YEAR_LAST = re.compile(r"[0-3]?\d[0-3]\d(19|20)\d\d")
_DOTTED_CLOCK = re.compile(r"(\d+[./-]\w+[./-]\d+,?[ T]+)(\d{1,2})\.(\d\d)(?:\.(\d\d))?(?![\d.:])")
"""A date and then a time with dots, such as 23-02-2015 9.28."""
_CLOCK = re.compile(r"(?i)\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?")
_UNITS = {"seconds": 1e9, "milliseconds": 1e12}
_AMERICAN_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES = {name: hours * 3600 for name, hours in (_AMERICAN_ZONES | {"CET": 1, "CEST": 2}).items()}

_parse = partial(parser.parse, default=datetime(2000, 1, 1), tzinfos=_ZONES)


class TimeColumn:
    """A parser for the cells of one time column, which must be all dates or all numbers."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._has_short_years, self._are_all_compact = False, True

    def note(self) -> str | None:
        """Return a warning if the cells read so far may have been put in the wrong order, or else None."""
        if self._has_short_years:
            return "Some dates have two digits in each part. The last is read as the year; if not, write 2024-12-31."
        if self._forms and self._are_all_compact:
            return "The times are sorted as numbers, but look like dates with the year last. If so, write 2024-12-31."
        return None

    def readings(self, value: Any) -> tuple[float | None, float | None]:
        """Return the time in seconds twice: reading 1/2/2024 day first, and reading it month first.

        A reading that is impossible is None. A number is returned as it is.
        """
        text = value.isoformat() if isinstance(value, date) else str(value).strip()
        number = _number(text)
        both = _date(text) if number is None else (number, number)
        if both == (None, None):
            raise InputError(f"the time {quoted(text)} is not a clear date or a number; write it as 2024-12-31 23:59")
        # Current Unix times have 10 digits in seconds, and 13 in milliseconds.
        units = (unit for unit, scale in _UNITS.items() if number and scale <= number < 3 * scale)
        forms = self._forms | {"dates" if number is None else next(units, "numbers")}
        if len(forms) > 1 and ("dates" in forms or forms == {"seconds", "milliseconds"}):
            mixture = " and partly ".join(sorted(forms))
            raise InputError(f"the times are partly {mixture}; write them all as 2024-12-31 23:59")
        self._forms = forms
        self._has_short_years = self._has_short_years or _SHORT_YEAR.match(text) is not None
        self._are_all_compact = self._are_all_compact and _COMPACT_YEAR_LAST.fullmatch(text) is not None
        return both

    def lenient_readings(self, value: Any, clock: Any = None) -> tuple[float | None, float | None]:
        """Return `readings`, with the time of day in `clock` added. An unclear cell is minus infinity."""
        try:
            first, second = self.readings(value)
        except InputError:
            return -math.inf, -math.inf
        later = (_seconds(f"1970-01-01 {clock}") or 0) if "dates" in self._forms and is_clock(clock) else 0
        return first and first + later, second and second + later


def is_clock(value: Any) -> bool:
    """Return whether the cell is a time of day without a date."""
    return _CLOCK.fullmatch(str(value).strip()) is not None


def is_moment(value: Any, column: str) -> bool:
    """Return whether a cell of the column with this name says when something happened.

    A time of day alone does not. Nor does a small number under the name "time", which is often a duration.
    """
    if (number := _number(str(value))) is not None:
        return number > 1e7 or column.casefold() != "time"
    return any(map(str.isdigit, str(value))) and not is_clock(value) and _date(str(value).strip()) != (None, None)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    return None


def _date(text: str) -> tuple[float | None, float | None]:
    """Return the seconds of a date read day first, and read month first."""
    text = re.sub(r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3", text)  # as cameras write it
    text = _DOTTED_CLOCK.sub(lambda found: f"{found[1]}{found[2]:0>2}:{found[3]}:{found[4] or '00'}", text)
    if _YEAR_FIRST.search(text) or not (match := _NUMERIC_DATE.search(text)):
        seconds = _seconds(text)
        return seconds, seconds
    first, separator, second, year = match.groups()
    year = year if len(year) == 4 else str(datetime.strptime(year, "%y").year)
    rest = "".join(f" {word}" for word in f"{text[: match.start()]} {text[match.end() :].lstrip('.T')}".split())
    day_first = _seconds(f"{year}-{second:0>2}-{first:0>2}{rest}")
    # With dots the day always comes first.
    return day_first, day_first if separator == "." else _seconds(f"{year}-{first:0>2}-{second:0>2}{rest}")


def _seconds(text: str) -> float | None:
    """Return the Unix time of an unambiguous date, or None. A date without a time zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        # dateutil would accept a thirteenth month by swapping it with the day.
        if re.match(r"\d{4}-(1[3-9]|[2-9]\d)", text):
            return None
        try:
            moment = _parse(text)
            # In any other ambiguous form, such as 05/11 without a year, it would guess which part is the day.
            if not _YEAR_FIRST.search(text) and _parse(text, dayfirst=True) != moment:
                return None
        except (ValueError, OverflowError):
            return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
