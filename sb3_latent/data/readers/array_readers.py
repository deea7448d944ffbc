"""Readers of DataFrames, NumPy files and Parquet files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sb3_latent.data.readers.column_selection import Column, Table
from sb3_latent.data.state_dataset import check_size

STATE_KEYS = ("obs", "observation", "observations", "state", "states")


@contextmanager
def _translate_numpy_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is corrupt or contains Python objects. Expected numeric arrays from numpy.save or numpy.savez."
        ) from error


def read_numpy(path: Path, key: str | None = None) -> np.ndarray:
    """If ``key`` is None, read the ``.npz`` array whose name is in ``STATE_KEYS``, or else the only array."""
    with _translate_numpy_errors(path):
        contents = np.load(path, mmap_mode="r", allow_pickle=False)  # reads only the header
    if isinstance(contents, np.ndarray):
        check_size(contents.size, 1)
        return np.load(path)
    with contents:
        names = contents.files
        candidates = [key] if key else [name for name in names if name.lower() in STATE_KEYS] or names
        if len(candidates) != 1 or candidates[0] not in names:
            raise ValueError(f"{path} contains the arrays {names}. Select one by name (--key for states), got {key!r}.")
        check_size(contents.zip.infolist()[names.index(candidates[0])].file_size // 8, 1)  # a lower bound
        with _translate_numpy_errors(path):
            return np.asarray(contents[candidates[0]])


def read_npz_table(path: Path, key_groups: list[Any], boundary_keys: list[Column]) -> tuple[Table, list[Any]]:
    """
    Join arrays of an ``.npz`` file into one table, and return it with the column names of each group.

    :param key_groups: Array names of the observations and, last, of the actions. None selects the conventional name.
    :param boundary_keys: Array names of the episode labels and the timestamps.
    """
    with _translate_numpy_errors(path), zipfile.ZipFile(path) as archive:
        stored_keys = [name.removesuffix(".npy") for name in archive.namelist()]
    conventional_keys = [STATE_KEYS] * (len(key_groups) - 1) + [("action", "actions")]
    key_groups = [
        group or [next((key for key in stored_keys if key.lower() in candidates), candidates[0])]
        for group, candidates in zip(key_groups, conventional_keys, strict=True)
    ]
    arrays = {key: np.atleast_1d(read_numpy(path, str(key))) for key in chain(*key_groups, boundary_keys)}
    if has_starts := "episode_starts" in stored_keys:
        arrays["episode_starts (cumulative)"] = np.cumsum(read_numpy(path, "episode_starts") > 0)
    if len(set(map(len, arrays.values()))) > 1:
        lengths = {key: len(array) for key, array in arrays.items()}
        raise ValueError(f"The arrays of {path} must have one row per step, got the lengths {lengths}.")
    frames = {key: pd.DataFrame(array.reshape(len(array), -1)) for key, array in arrays.items()}
    names = {
        key: [f"{key}[{index}]" for index in frame] if frame.shape[1] > 1 else [str(key)]
        for key, frame in frames.items()
    }
    chunk = pd.concat(frames.values(), axis=1, ignore_index=True)
    table = Table(
        str(path),
        list(chain(*names.values())),
        chunk.shape[1],
        iter([chunk]),
        default_episode_index=chunk.shape[1] - 1 if has_starts else None,
    )
    return table, [[name for key in group for name in names[key]] for group in key_groups]


def build_array_table(source_name: str, values: np.ndarray) -> Table:
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"{source_name} has no rows of data.")
    names = list(values.dtype.names) if values.dtype.names else None
    frame = pd.DataFrame(values if names else values.reshape(len(values), -1), copy=False)
    return Table(source_name, names, frame.shape[1], iter([frame.set_axis(range(frame.shape[1]), axis=1)]))


def build_frame_table(frame: pd.DataFrame) -> Table:
    """Append the levels of the index as columns that can be selected by name. An unnamed level is "index"."""
    names = list(map(str, frame.columns))
    level_names = ["index" if name is None else str(name) for name in frame.index.names]
    chunk = pd.concat([frame.reset_index(drop=True), frame.index.to_frame(index=False)], axis=1, ignore_index=True)
    return Table(
        "The DataFrame",
        names + [f"{name} (index)" if name in names else name for name in level_names],
        len(names),
        iter([chunk]),
        has_integer_names=frame.columns.inferred_type == "integer",
        default_time_index=len(names) if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) else None,
    )


def read_parquet(path: Path) -> Table:
    try:
        file = pq.ParquetFile(path)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is corrupt or is not a Parquet file: {error}") from error
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]

    def read_chunks() -> Iterator[pd.DataFrame]:
        row_number = 1
        with file:
            for batch in file.iter_batches(columns=names):
                frame = batch.to_pandas(ignore_metadata=True)
                frame.index, frame.columns = range(row_number, row_number := row_number + len(frame)), range(len(names))
                yield frame

    return Table(str(path), names, len(names), read_chunks(), min_row_count=file.metadata.num_rows)
