"""Parsing of a time column, and detection of the gaps in it that start episodes."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sb3_latent.data.readers.cell_parsing import parse_numbers

DATE_ORDERS = ("dmy", "mdy", "ymd")

_DAY_SECONDS = 86_400
_MAX_STEP_RATIO = 1.5  # a time step longer than this multiple of the median step is a gap
_MIN_PATTERN_COUNT = 6  # fewer double steps than this are too few to show a pattern, unless the log is short
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by number of digits
_NUMERIC_DATE = re.compile(r"(?<![\w/.-])(\d{1,4})([-/.]) ?(\d{1,2})(?:\2 ?(\d{1,4}))?\.?(?![\w/:-])")
_ZONE_ABBREVIATION = re.compile(r"(?<=00:00:00) +(?!OCT)[A-Z]{2,4}T\b(?![+-])")  # pandas rejects all but UTC and GMT
_DATE_FIELDS = re.compile(r"\d\W+\d|[a-z]{3}\W*\d|\d\W*[a-z]{3}|\d{8}", re.IGNORECASE)
_TIMESTAMP_PATTERN = (
    r"(?i)^(?P<prefix>.*?)(?:(?:^|[\sT_-])(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60))?"
    r"(?:[.,:](?P<fraction>\d+))?\s*(?:(?P<meridiem>[ap])\.?m\b\.?)?(?P<suffix>.*))?$"
)


@dataclass(frozen=True)
class ClockOptions:
    """The ``date_order`` and ``max_time_step`` arguments of ``load_transitions``."""

    date_order: str | None = None
    max_time_step: float | None = None

    def __post_init__(self) -> None:
        if self.date_order not in (None, *DATE_ORDERS):
            raise ValueError(f"date_order must be one of {DATE_ORDERS} or None, got {self.date_order!r}.")
        if self.max_time_step is not None and not self.max_time_step > 0:
            raise ValueError(f"max_time_step must be positive or None, got {self.max_time_step!r}.")


def parse_clock(chunks: list[pd.Series], decimal: str | None, options: ClockOptions, description: str) -> np.ndarray:
    """
    Return a numeric time column unchanged and any other in seconds, with NaN for each unparsable cell.

    Of the interpretations that parse the most cells, use the one whose gaps every other one has too.

    :param description: Identifies the column in errors.
    """
    candidates = list(_generate_interpretations(chunks, decimal, options.date_order))
    max_parsed_count = max(np.isfinite(clock).sum() for clock in candidates)
    candidates = [clock for clock in candidates if np.isfinite(clock).sum() == max_parsed_count]
    gap_masks = np.array([_find_irregular_steps(np.diff(clock)) for clock in candidates])
    best_index = gap_masks.sum(axis=1).argmin()
    if (is_disputed := gap_masks[best_index] & ~gap_masks.all(axis=0)).any():
        pair = pd.concat(chunks).iloc[is_disputed.argmax() :][:2]
        raise ValueError(
            f"{description}: whether there is a gap from {pair.iloc[0]!r} to {pair.iloc[1]!r} (row {pair.index[1]}) "
            f"depends on the date format. Set date_order (--date-order) to one of {DATE_ORDERS}, got "
            f"{options.date_order!r}, or convert the column to ISO 8601."
        )
    return candidates[best_index]


def find_time_gaps(clock: np.ndarray, known_starts: np.ndarray, options: ClockOptions, description: str) -> np.ndarray:
    """
    Return a mask of the rows at which ``clock`` has decreased or skipped a step. A repeated timestamp is no gap.

    :param known_starts: Mask of the rows that start an episode in any case. Their time steps are ignored.
    """
    steps = np.where(known_starts[1:], np.nan, np.diff(clock))
    if np.sum(steps < 0) > max(int(np.sum(steps > 0)), 2):
        raise ValueError(f"{description} decreases in most rows. Sort the log by time, oldest row first.")
    max_step = options.max_time_step or _estimate_max_step(steps[np.isfinite(steps)], description)
    return np.r_[False, (steps < 0) | (steps > 1.001 * max_step)]  # tolerates floating-point error


def _get_median_step(steps: np.ndarray) -> float:
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def _find_irregular_steps(steps: np.ndarray) -> np.ndarray:
    return (steps < 0) | (steps > _MAX_STEP_RATIO * _get_median_step(steps))


def _estimate_max_step(steps: np.ndarray, description: str) -> float:
    """
    Return the longest step that is not a gap.

    If the median step equals the timestamps' resolution, rounding also produces steps of twice the median: a period of
    1.3 s in whole seconds gives 1, 1, 1, 2, 1, 1, 2. Unlike missing rows, they are evenly spaced over the whole log,
    or, if jitter causes them, balanced by repeated timestamps.
    """
    median_step = _get_median_step(steps)
    double_indices = np.flatnonzero(np.isclose(steps / median_step, 2, atol=0.02))
    double_count = len(double_indices)
    is_frequent = double_count > 0.1 * len(steps)
    if (
        double_count < (3 if is_frequent else _MIN_PATTERN_COUNT)
        or not np.isclose(
            median_step, [10 ** np.round(np.log10(median_step)), 60, 3600, _DAY_SECONDS], rtol=0.01, atol=0
        ).any()
    ):
        return _MAX_STEP_RATIO * median_step
    intervals = np.diff(double_indices)
    short, long = np.quantile(intervals, [0.1, 0.9], method="nearest")
    is_even = long - short <= max(1, 0.3 * long) and long * (double_count + 1) >= 0.8 * len(steps)
    # Episodes of one length, each followed by one missing row, have this pattern too.
    is_periodic = is_even and np.ptp(intervals) == 0 and long > 10
    is_jitter = abs(np.sum(steps == 0) - double_count) <= 1 + 0.1 * double_count
    if is_jitter or (is_even and not is_periodic):
        return (_MAX_STEP_RATIO + 1) * median_step
    if (is_periodic or is_frequent) and double_count >= _MIN_PATTERN_COUNT:
        raise ValueError(
            f"{description}: {double_count:,} of {len(steps):,} time steps are twice the usual {median_step:.3g}. "
            f"Set max_time_step (--max-time-step) to {_MAX_STEP_RATIO * median_step:.3g} if rows are missing there, "
            f"or to {(_MAX_STEP_RATIO + 1) * median_step:.3g} if the timestamps are rounded."
        )
    return _MAX_STEP_RATIO * median_step


def _generate_interpretations(
    chunks: list[pd.Series], decimal: str | None, date_order: str | None
) -> Iterator[np.ndarray]:
    """Yield the clock under each format that the column could have."""
    column = pd.concat(chunks)
    if column.dtype.kind in "mM":
        yield _to_seconds(column)
        return
    first_values = chunks[0].dropna().iloc[:100]
    if 2 * np.isfinite(parse_numbers(first_values, decimal)).sum() >= len(first_values) > 0 or column.dtype.kind == "f":
        yield (numbers := np.concatenate([parse_numbers(chunk, decimal) for chunk in chunks]))
        digits = f"{numbers[np.isfinite(numbers).argmax()]:.15g}"
        if digits.startswith(("19", "20")) and digits.isdecimal() and len(digits) in _COMPACT_FORMATS:
            text = pd.Series(numbers).map("{:.15g}".format)
            yield _to_seconds(pd.to_datetime(text, format=_COMPACT_FORMATS[len(digits)], errors="coerce"))
        return
    text = column.astype("string").str.strip().fillna("")
    first_text = text.iloc[(text != "").argmax()]
    if re.match(r"-?\d+ days?\b|-?PT?\d", first_text):
        yield _to_seconds(pd.to_timedelta(text, errors="coerce"))
        return
    if re.match(r"\d{4}", first_text):
        yield (seconds := _to_seconds(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)))
        if np.isfinite(seconds).all():
            return
    yield from _generate_calendar_interpretations(text, date_order)


def _generate_calendar_interpretations(text: pd.Series, date_order: str | None) -> Iterator[np.ndarray]:
    """
    Parse the time of day once, and the remainder under each date order.

    The remainder, which is the date and the time zone, has few distinct values. Adding the time of day to its midnight
    also accepts 24:00, which pandas rejects.
    """
    matches = pc.extract_regex(pa.array(text, pa.string()), _TIMESTAMP_PATTERN).flatten()
    prefix, *time_fields, meridiem, suffix = (pc.fill_null(field, "") for field in matches)
    has_time, has_second = (np.asarray(pc.not_equal(time_fields[index], "")) for index in (0, 2))
    hour, minute, second, fraction = (
        np.asarray(pc.binary_join_element_wise(leading_digits, field, "").cast(pa.float64()))
        for leading_digits, field in zip(("0", "0", "0", "0."), time_fields, strict=True)
    )
    is_am, is_pm = (np.asarray(pc.equal(pc.ascii_lower(meridiem), letter)) for letter in "ap")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    time_of_day = 3600 * hour + 60 * minute + second + fraction
    codes, midnights = pd.factorize(pc.binary_join_element_wise(prefix, suffix, " 00:00:00 ").to_pandas())
    has_date = np.array([bool(_DATE_FIELDS.search(midnight.replace("00:00:00", ""))) for midnight in midnights])
    if not has_date.any():
        clock = np.where(has_time, time_of_day, np.nan)
        yield _unwrap_clock(clock, _DAY_SECONDS)
        yield _unwrap_clock(clock, _DAY_SECONDS // 2)  # a 12-hour clock without AM and PM
        if not has_second.any():  # minutes and seconds
            yield _unwrap_clock(np.where(has_time, 60 * hour + minute + fraction, np.nan), 3600)
        return
    previous_dates = []
    for order in [date_order] if date_order else DATE_ORDERS:
        for default_year, day_count in ((2001, 365), (2000, 366)):
            dates = [_normalize_date(midnight, order, default_year) for midnight in midnights]
            if dates not in previous_dates:
                previous_dates.append(dates)
                seconds = _to_seconds(pd.to_datetime(pd.Series(dates), format="mixed", errors="coerce", utc=True))
                clock = np.where(has_date, seconds, np.nan)[codes] + time_of_day
                has_year = dates == [_normalize_date(midnight, order, 2004) for midnight in midnights]
                yield clock if has_year else _unwrap_clock(clock, day_count * _DAY_SECONDS)


def _normalize_date(timestamp: str, order: str, default_year: int) -> str:
    """Return ``timestamp`` with a date that pandas cannot misread, or "" if the date is invalid in ``order``."""
    timestamp = _ZONE_ABBREVIATION.sub("", timestamp)
    if re.search(r"[A-Za-z]{3}", timestamp) and len(re.findall(r"\d+", timestamp)) == 4:
        return f"{timestamp} {default_year}"  # a month name and a day, besides 00:00:00
    try:
        return _NUMERIC_DATE.sub(partial(_format_iso_date, order=order, default_year=default_year), timestamp, count=1)
    except ValueError:
        return ""


def _format_iso_date(match: re.Match[str], order: str, default_year: int) -> str:
    values = [int(field) for field in match.group(1, 3, 4) if field]
    order = "ymd" if len(match[1]) == 4 else order
    fields = dict(zip(order if len(values) == 3 else order.replace("y", ""), values, strict=True))
    year = fields.get("y", default_year)
    if year < 100:
        year += 2000 if year < 69 else 1900  # the POSIX pivot
    return datetime.date(year, fields["m"], fields["d"]).isoformat()


def _unwrap_clock(clock: np.ndarray, period: int) -> np.ndarray:
    """Add ``period`` at each rollover, such as midnight in a column without dates."""
    return clock + period * np.cumsum(np.diff(clock, prepend=np.nan) < -period / 2)


def _to_seconds(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return pd.to_timedelta(column).dt.total_seconds().to_numpy(float, na_value=np.nan)
