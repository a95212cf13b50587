"""Durations as people type and read them."""

import re

_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")
_LONGEST = 366 * 86400


def parse_duration(text: str) -> float:
    """Seconds in `60`, `60s` or `1m30s`."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError("must be a duration such as 60, 60s or 1m30s")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > _LONGEST:
        raise ValueError("must be a year at most")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1m30s` or `2h5m`."""
    left = max(round(seconds), 0)
    for large, large_unit, small, small_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if left >= large:
            rest = left % large // small
            return f"{left // large}{large_unit}" + (f"{rest}{small_unit}" if rest else "")
    return f"{left}s"
