"""``load_states`` and ``load_transitions``, which select a reader by the type and suffix of the source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from sb3_latent.data.readers.array_readers import (
    build_array_table,
    build_frame_table,
    read_npz_table,
    read_numpy,
    read_parquet,
)
from sb3_latent.data.readers.column_inference import infer_channel_columns
from sb3_latent.data.readers.column_selection import Column, Columns, Table, read_columns
from sb3_latent.data.readers.csv_reader import CsvOptions, read_csv
from sb3_latent.data.readers.dataset_readers import open_dataset, read_dataset_states, read_dataset_transitions
from sb3_latent.data.readers.timestamps import ClockOptions
from sb3_latent.data.state_dataset import NamedStates, validate_rows
from sb3_latent.data.transitions import Transitions
from sb3_latent.file_io import PathLike

ACTION_TIMINGS = ("after", "before")

_UNSUPPORTED_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "a spreadsheet. Save the sheet as CSV"),
    ".mat": "a MATLAB file. Write the table as CSV, with writetable or writematrix",
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "an HDF5 file. Save its arrays with numpy.savez, or as CSV"),
}


def load_states(
    source: PathLike | pd.DataFrame | Any,
    columns: Columns | None = None,
    *,
    key: str | None = None,
    allow_pickle: bool = False,
    split_at_bad_cells: bool = False,
    sep: str | None = None,
    decimal: str | None = None,
    skiprows: int = 0,
    encoding: str = "utf-8-sig",
) -> np.ndarray:
    """
    Read recorded states as a float32 array of shape ``(rows, channels)``, in time order.

    If the channels have names, the array has them as ``.columns``, and an encoder trained on it stores them.
    ``load_transitions`` describes the other parameters.

    :param source: A pandas DataFrame; a ``.npy``, ``.npz`` or ``.parquet`` file; delimited text with any other
        suffix; an SB3 replay buffer or its ``.pkl`` file; a Minari dataset, or ``"minari:DATASET_ID"``.
    :param columns: Column names or indices, in the observation's order. If None, every numeric column is read, and
        a column that could be a clock or a counter is an error.
    :param key: Name of the ``.npz`` array to read. Needed if the file has several and none is named like states.
    """
    with _translate_memory_error(source):
        if (dataset := open_dataset(source, allow_pickle)) is not None:
            contents: Table | np.ndarray = read_dataset_states(dataset)
        else:
            contents = _open_source(source, columns, CsvOptions(sep, decimal, skiprows, encoding), key)
        source_name = _describe_source(source)
        if isinstance(contents, np.ndarray):
            if columns is None and not split_at_bad_cells:
                return validate_rows(contents, source_name).astype(np.float32, copy=False).view(NamedStates)
            contents = build_array_table(source_name, contents)
            columns = range(contents.column_count) if columns is None else columns
        table, indices = (
            infer_channel_columns(contents) if columns is None else (contents, contents.find_columns(columns))
        )
        states = read_columns(table, indices, split_at_bad_cells=split_at_bad_cells)[0].view(NamedStates)
    states.columns = tuple(table.names[index] for index in indices) if table.names else None
    return states


def load_transitions(
    source: PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame] | Any,
    observations: Columns | Mapping[str, Columns | Column] | None = None,
    actions: Columns | None = None,
    episode: Column | None = None,
    time: Column | None = None,
    *,
    action_timing: Literal["after", "before"] = "after",
    date_order: str | None = None,
    max_time_step: float | None = None,
    allow_pickle: bool = False,
    split_at_bad_cells: bool = False,
    sep: str | None = None,
    decimal: str | None = None,
    skiprows: int = 0,
    encoding: str = "utf-8-sig",
) -> Transitions:
    """
    Read a log of readings and actions, for ``pretrain_encoder`` and ``pretrain_policy``.

    Each row of the result contains a reading and the action taken after it. A table's header is the row that
    contains the given names.

    :param source: A table or a list of tables, each of which starts an episode: a pandas DataFrame, delimited
        text (optionally compressed), ``.parquet``, ``.npy`` or ``.npz``. Or, without column arguments, an SB3 replay
        buffer or its ``.pkl`` file, a Minari dataset, or ``"minari:DATASET_ID"``.
    :param observations: Column names or indices, in the observation's order and units. For a Dict, a mapping from each
        key to its columns, in which a Discrete subspace is one column. In an ``.npz`` file, array names.
    :param actions: Columns of the action, as the environment's ``step`` takes it.
    :param episode: Column of episode labels. A change of label starts an episode.
    :param time: Column of numbers, timestamps or durations. An episode starts where it decreases or skips a step. If
        None, a DataFrame's ``DatetimeIndex`` or ``TimedeltaIndex`` is used.
    :param action_timing: ``"after"`` if each row's action was taken after its reading. ``"before"`` if the action
        preceded the reading, as when a row is written after ``step``. The actions are then shifted back by one row
        within each episode: the first one is unused and may be missing, and the last one is repeated.
    :param date_order: Order of the fields in dates such as ``03/04/21``: ``"dmy"``, ``"mdy"`` or ``"ymd"``. If None,
        the order that gives the most regular clock is used.
    :param max_time_step: A longer step of ``time`` starts an episode. In seconds, or in the units of a numeric column.
        If None, 1.5 times the median step, with an allowance for rounded timestamps.
    :param allow_pickle: Allow ``.pkl`` files, which can execute arbitrary code. Only for trusted files.
    :param split_at_bad_cells: Drop each row with a missing or unparsable cell, end the episode there, and print the
        number of such rows. If False, such a cell is an error.
    :param sep: Field delimiter. Detected if None. A space matches any run of whitespace.
    :param decimal: Decimal mark, ``"."`` or ``","``. The other mark then separates thousands. Detected if None.
    :param skiprows: Number of lines to skip at the start of the file.
    :param encoding: File encoding, such as ``"cp1252"``.
    """
    sources: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise ValueError(f"source must contain at least one log, got {source!r}.")
    if action_timing not in ACTION_TIMINGS:
        raise ValueError(f"action_timing must be one of {ACTION_TIMINGS}, got {action_timing!r}.")
    options, logs = CsvOptions(sep, decimal, skiprows, encoding), []
    clock_options = ClockOptions(date_order, max_time_step)
    for log_source in sources:
        with _translate_memory_error(log_source):
            if (dataset := open_dataset(log_source, allow_pickle)) is None:
                logs.append(
                    _read_table_transitions(
                        log_source,
                        observations,
                        actions,
                        episode,
                        time,
                        action_timing,
                        options,
                        clock_options,
                        split_at_bad_cells,
                    )
                )
            elif any(option is not None for option in (observations, actions, episode, time)):
                raise ValueError(
                    "observations, actions, episode and time must be None for a replay buffer or a Minari dataset, "
                    f"got {observations!r}, {actions!r}, {episode!r} and {time!r}."
                )
            elif action_timing != "after":
                raise ValueError(
                    f"action_timing must be 'after' for a replay buffer or a Minari dataset, got {action_timing!r}."
                )
            else:
                logs.append(read_dataset_transitions(dataset))
    with _translate_memory_error(source):
        return Transitions.concatenate(logs)


def _read_table_transitions(
    source: Any,
    observations: Any,
    actions: Any,
    episode: Column | None,
    time: Column | None,
    action_timing: str,
    options: CsvOptions,
    clock_options: ClockOptions,
    split_at_bad_cells: bool,
) -> Transitions:
    columns_by_key: Any = observations if isinstance(observations, Mapping) else {None: observations}
    column_groups: list[Any] = [
        [group] if isinstance(group, str | int) else group
        for group in (*map(columns_by_key.get, sorted(columns_by_key)), actions)
    ]
    boundary_columns = [column for column in (episode, time) if column is not None]
    requested_columns = [
        *(column for group in column_groups if group is not None for column in group),
        *boundary_columns,
    ]
    source_name = _describe_source(source)
    if (path := Path(source_name)).suffix.lower() == ".npz" and path.is_file():
        table, column_groups = read_npz_table(path, column_groups, boundary_columns)
    else:
        contents = _open_source(source, requested_columns, options)
        table = build_array_table(source_name, contents) if isinstance(contents, np.ndarray) else contents
    if any(group is None for group in column_groups):
        raise ValueError(
            f"{source_name}: observations and actions must be column names or indices, got "
            f"observations={observations!r} and actions={actions!r}. {table.describe_columns()}."
        )

    *observation_groups, action_indices = map(table.find_columns, column_groups)
    channel_indices = [index for group in observation_groups for index in group]
    episode_index = table.default_episode_index if episode is None else table.find_columns([episode])[0]
    time_index = table.default_time_index if time is None else table.find_columns([time])[0]
    if time_index is None and clock_options != ClockOptions():
        raise ValueError(
            f"date_order and max_time_step require a time column (--time), got time=None for {source_name}."
        )
    lagged_column_count = len(action_indices) if action_timing == "before" else 0
    rows, episode_starts = read_columns(
        table,
        channel_indices + action_indices,
        episode_index,
        time_index,
        split_at_bad_cells,
        clock_options,
        lagged_column_count,
    )
    names, action_names = (
        tuple(table.names[index] for index in indices) if table.names else None
        for indices in (channel_indices, action_indices)
    )
    keys = (
        None if None in columns_by_key else dict(zip(sorted(columns_by_key), map(len, observation_groups), strict=True))
    )
    readings, action_rows = np.split(rows, [len(channel_indices)], axis=1)
    return Transitions(readings, action_rows, episode_starts, names, keys=keys, action_columns=action_names)


def _open_source(
    source: Any, requested_columns: Columns | None, options: CsvOptions, key: str | None = None
) -> Table | np.ndarray:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise ValueError(
            f"source must be a path, a DataFrame, a replay buffer or a Minari dataset, got {type(source).__name__}."
        )
    path = Path(_describe_source(source))
    suffix = path.suffix.lower()
    if key is not None and suffix != ".npz":
        raise ValueError(f"key applies only to .npz files, got key={key!r} for {path}. Use columns for a table.")
    if isinstance(source, pd.DataFrame):
        return build_frame_table(source)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if suffix in _UNSUPPORTED_FORMATS:
        raise ValueError(f"{path} cannot be read: {suffix} is {_UNSUPPORTED_FORMATS[suffix]}.")
    if suffix in (".npy", ".npz"):
        values = read_numpy(path, key)
        return build_array_table(str(path), values) if values.dtype.names else values
    return (
        read_parquet(path)
        if suffix in (".parquet", ".pq")
        else read_csv(path, () if requested_columns is None else requested_columns, options)
    )


def _describe_source(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__}"


@contextmanager
def _translate_memory_error(source: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MemoryError(
            f"{_describe_source(source)} does not fit in memory. Select fewer columns or rows: "
            "a few thousand rows are enough."
        ) from None
