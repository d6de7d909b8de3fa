"""One time axis for files that each count from a date of their own."""

import datetime
import re

_UNITS = re.compile(
    r"(day|hour|minute|second)s? since (\d+)-(\d+)-(\d+)"
    r"(?:[ T](\d+):(\d+)(?::(\d+(?:\.\d*)?))?)? ?(?:Z|UTC|\+0+:?0*)?(?:; (\w+))?",
    re.IGNORECASE,
)
_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_CALENDARS = {
    "360_day": (30,) * 12,
    "noleap": _MONTH_DAYS,
    "365_day": _MONTH_DAYS,
    "all_leap": (31, 29, *_MONTH_DAYS[2:]),
    "366_day": (31, 29, *_MONTH_DAYS[2:]),
}


def converted(time: float, units: str | None, wanted: str | None) -> float | None:
    """A time in other units, such as "days since 1850-01-01; noleap". None if they do not meet."""
    if units == wanted or units is None or wanted is None:
        return time
    given, target = _parsed(units), _parsed(wanted)
    if given is None or target is None or given[0] != target[0]:
        return None
    return (time * given[1] + (given[2] - target[2])) / target[1]


def _parsed(units: str) -> tuple[object, int, float] | None:
    """The calendar, the unit in seconds, and the date that is counted from, in seconds."""
    if (found := _UNITS.fullmatch(units.strip())) is None:
        return None
    year, month, day = map(int, found.group(2, 3, 4))
    calendar = (found[8] or "standard").lower()
    if months := _CALENDARS.get(calendar):
        days = year * sum(months) + sum(months[: month - 1]) + day
    elif calendar == "proleptic_gregorian" or (
        calendar in ("standard", "gregorian") and year > 1582  # before that, it is Julian
    ):
        try:
            days = datetime.date(year, month, day).toordinal()
        except ValueError:
            return None
    else:
        return None
    hours, minutes, seconds = (float(part or 0) for part in found.group(5, 6, 7))
    return months, _SECONDS[found[1].lower()], days * 86400 + hours * 3600 + minutes * 60 + seconds
