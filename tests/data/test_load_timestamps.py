"""The ``time`` column of ``load_transitions``."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from sb3_latent import load_transitions
from sb3_latent.data.readers import csv_reader


def load_start_indices(clock, suffix="csv", run=0, **options):
    """Write a log with this time column, and return the indices of the rows that start an episode."""
    frame = pd.DataFrame({"t": clock, "run": run}).assign(x=0.5, u=lambda frame: frame.index % 3)
    getattr(frame, f"to_{suffix}")(f"log.{suffix}", index=False)
    log = load_transitions(f"log.{suffix}", ["x"], ["u"], time="t", **options)
    assert len(log) == len(frame) or options.get("split_at_bad_cells")
    return np.flatnonzero(log.episode_starts).tolist()


FORMATS = [
    "%m/%d/%Y %H:%M",
    "%d/%m/%Y %H:%M",
    "%d.%m.%y %H:%M:%S,%f",
    "%d.%m.%Y, %H:%M:%S",
    "%m-%d-%y %I:%M:%S %p",
    "%y/%m/%d %H:%M",
    "%Y/%m/%d %H:%M",
    "%Y-%m-%d_%H:%M:%S",
    "%Y-%m-%dT%H:%M:%S+01:00",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H:%M:%S CET",
    "%m/%d/%Y %H:%M:%S -0500",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%H:%M:%S %d/%m/%Y",
    "%d-%b-%y %H:%M",
    "%B %d, %Y %I:%M %p",
    "%a %b %d %H:%M:%S %Y",
    "%b %d %H:%M:%S",
    "%m/%d %H:%M",
    "%d.%m. %H:%M",
    "%H:%M",
    "%I:%M:%S %p",
    "%I:%M:%S",
]


@pytest.mark.parametrize("date_format", FORMATS)
@pytest.mark.parametrize("first_day", ["2021-03-02", "2021-12-29", "2023-02-26", "2024-02-26"])
def test_only_the_real_gap_starts_an_episode(date_format, first_day):
    clock = pd.date_range(first_day, periods=150, freq="h").delete([30, 31])
    assert load_start_indices(clock.strftime(date_format)) == [0, 30]


def test_date_order_is_chosen_once_for_all_chunks(monkeypatch):
    monkeypatch.setattr(csv_reader, "_SAMPLE_LINE_COUNT", 10)
    monkeypatch.setattr(csv_reader, "_CELLS_PER_CHUNK", 1)
    assert load_start_indices(pd.date_range("2021-03-10", periods=120, freq="h").strftime("%m/%d/%Y %H:%M")) == [0]


def test_midnight_without_a_time_of_day():
    assert load_start_indices(["3/1/2024 22:00", "3/1/2024 23:00", "3/2/2024", "3/2/2024 1:00"]) == [0]


@pytest.mark.parametrize("date_format", [" 03/{:02d}  {:02d}:00:00", "2021-03-{:02d} {:02d}:00", "{}.3.2021 {}:00"])
def test_midnight_as_hour_24(date_format):
    assert load_start_indices([date_format.format(day, hour) for day in (4, 5, 7) for hour in range(1, 25)]) == [0, 48]


@pytest.mark.parametrize(("frequency", "date_format"), [("D", "%m/%d/%Y"), ("MS", "%m/%d/%y"), ("D", "%Y%m%d")])
def test_dates_without_times(frequency, date_format):
    clock = pd.date_range("2021-01-01", periods=70, freq=frequency).delete(40)
    assert load_start_indices(clock.strftime(date_format)) == [0, 40]


def test_ambiguous_date_order_requires_date_order():
    days = ("1/2", "1/3", "2/3")
    clock = [f"{day}/2021 {hour}:00" for day in days for hour in range(24)]
    with pytest.raises(ValueError, match=r"time column 't'.*1/3/2021.*--date-order"):
        load_start_indices(clock)
    assert load_start_indices(clock, date_order="mdy") == [0, 48]
    assert load_start_indices(clock, date_order="dmy") == [0, 24]


def test_invalid_timestamp_is_a_bad_cell():
    clock = [f"3/2/2021 {hour}:00" for hour in range(9)]
    clock[3], clock[6] = "ERR", "3/32/2021 6:00"
    with pytest.raises(ValueError, match=r"row 5, column 't': 'ERR' is not a number or a timestamp.*2 bad cells"):
        load_start_indices(clock)
    assert load_start_indices(clock, split_at_bad_cells=True) == [0, 3, 5]


SECONDS = np.r_[0:20, 40:60]
TYPED_CLOCKS = {
    "timestamp": pd.Timestamp("2024-01-01", tz="Europe/Berlin") + pd.to_timedelta(SECONDS, "s"),
    "duration": pd.to_timedelta(SECONDS, "s"),
    "time of day": [datetime.time(1, 0, second) for second in SECONDS],
    "date": [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in SECONDS],
    "decimal": [Decimal(int(second)) for second in SECONDS],
    "minutes and seconds": [
        f"{(3590 + step // 2) // 60 % 60}:{(50 + step // 2) % 60:02d}.{step % 2 * 5}" for step in SECONDS
    ],
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("name", TYPED_CLOCKS)
def test_time_types(name, suffix):
    assert load_start_indices(TYPED_CLOCKS[name], suffix) == [0, 20]


@pytest.mark.parametrize("dtype", [None, "duration[s][pyarrow]", "category"])
def test_durations_in_a_dataframe(dtype):
    frame = pd.DataFrame({"x": 0.5, "u": SECONDS % 3}, TYPED_CLOCKS["duration"])
    source, time = (frame.assign(t=frame.index.astype(dtype)), "t") if dtype else (frame, None)
    assert np.flatnonzero(load_transitions(source, ["x"], ["u"], time=time).episode_starts).tolist() == [0, 20]


@pytest.mark.parametrize("period", [0.7, 1.0, 1.03, 1.1, 1.25, 1.3, 1.5, 1.7, 2.4])
@pytest.mark.parametrize("resolution", [1, 0.1, 60])
def test_rounded_timestamps_are_not_gaps(period, resolution):
    clock = np.floor(np.r_[0:400, 405:600] * period) * resolution
    assert load_start_indices(clock) == [0, 400]


def test_jitter_around_a_rounding_boundary_is_no_gap():
    assert load_start_indices(np.floor(np.arange(600) + np.random.default_rng(0).normal(0, 0.01, 600))) == [0]


@pytest.mark.parametrize("missing", [[300], [100, 200, 300], [7, 90, 95, 300, 410, 444, 590], range(100, 130, 3)])
def test_single_missing_rows_are_gaps(missing):
    expected = [0, *(np.array(missing) - np.arange(len(missing)))]
    assert load_start_indices(np.delete(np.arange(600), missing)) == expected


def test_missing_rows_are_gaps_if_the_resolution_is_finer_than_the_step():
    assert load_start_indices(np.delete(np.arange(40) * 5, range(4, 40, 5))) == list(range(0, 32, 4))


def test_periodic_double_steps_require_max_time_step_or_episode_labels():
    clock = np.delete(np.arange(510), range(50, 510, 51))
    with pytest.raises(ValueError, match=r"9 of 499 time steps.*--max-time-step.*1\.5.*2\.5"):
        load_start_indices(clock)
    assert load_start_indices(clock, max_time_step=2.5) == [0]
    assert load_start_indices(clock, max_time_step=1.5) == list(range(0, 500, 50))
    assert load_start_indices(clock, run=clock // 51, episode="run") == list(range(0, 500, 50))


def test_frequent_irregular_double_steps_require_max_time_step():
    with pytest.raises(ValueError, match="--max-time-step"):
        load_start_indices(np.cumsum(1 + (np.random.default_rng(0).random(600) < 0.3)))


@pytest.mark.parametrize(
    ("clock", "options", "message"),
    [
        (range(9, 0, -1), {}, "Sort the log by time"),
        (range(9), dict(date_order="us"), "date_order must be one of.*got 'us'"),
        (range(9), dict(max_time_step=0), "max_time_step must be positive.*got 0"),
        (["on", "off"], {}, "'on' is not a number or a timestamp"),
        ([None, None], {}, "column 't': the value is missing"),
    ],
)
def test_invalid_clocks(clock, options, message):
    with pytest.raises(ValueError, match=message):
        load_start_indices(clock, **options)
