"""Dates and times as people's files write them."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

from dateutil import parser

from silo_core.errors import InputError, quoted

_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)(.*)")
_AMERICAN_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES = {name: hours * 3600 for name, hours in (_AMERICAN_ZONES | {"CET": 1, "CEST": 2}).items()}


def readings(value: Any) -> tuple[float | None, float | None]:
    """Seconds, if 1/2/2024 has the day first and if it has the month first. A number is taken as it is."""
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if match := _NUMERIC_DATE.fullmatch(text):
        first, mark, second, year, rest = match.groups()
        year = year if len(year) == 4 else str(datetime.strptime(year, "%y").year)
        day_first = _seconds(f"{year}-{second:0>2}-{first:0>2}{rest}")
        # With dots the day always comes first.
        both = day_first, day_first if mark == "." else _seconds(f"{year}-{first:0>2}-{second:0>2}{rest}")
    else:
        both = (_seconds(text),) * 2
    if both == (None, None):
        raise InputError(f"the time {quoted(text)} is not a date or a number; write it as 2024-12-31 23:59")
    return both


def _seconds(text: str) -> float | None:
    with suppress(ValueError):
        return number if math.isfinite(number := float(text)) else None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        # dateutil would rescue a thirteenth month by swapping it with the day.
        if re.match(r"\d{4}-(1[3-9]|[2-9]\d)", text):
            return None
        try:
            moment = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_ZONES)
        except (ValueError, OverflowError):
            return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
