"""The training data of an autoencoder: bounds to sample from, or recorded states."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_latent.data.bounds import Limits, resolve_bounds
from sb3_latent.data.outliers import compute_inlier_bounds, interpolate_outliers
from sb3_latent.encoder import Range
from sb3_latent.space_utils import get_vector_subspaces

MAX_CHANNELS = 20_000
MAX_VALUES = 10**10  # 40 GB as float32, or 200 million rows of 50 channels
MIN_ROWS = 10
STANDARD_HALF_RANGE = 3.0  # covers standardized values, and is the default for an unknown range
PLAUSIBLE_BOUND = 30.0  # a wider declared bound may be a placeholder for infinity

_VALIDATION_FRACTION = 0.1
_MAX_ROWS_FOR_STATISTICS = 50_000
_VALUES_PER_CHUNK = 2**22


class NamedStates(np.ndarray):
    """An array of states with column names. Derived arrays have no names, since their columns may differ."""

    columns: tuple[str, ...] | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


@dataclass(frozen=True)
class StateDataset:
    """
    The center and half range of each channel, and the recorded states if there are any.

    :param ranges: The minimum and maximum of each channel without isolated outliers, or None where they are unknown.
    :param declared: The ranges are the declared bounds of a space, which the observations may not respect.
    :param training_states: The first rows of the recorded states.
    :param validation_states: The remaining rows, which are later in time.
    :param env_steps: The number of environment steps that were taken to record the states.
    """

    center: np.ndarray
    half_range: np.ndarray
    ranges: tuple[Range | None, ...]
    declared: bool = False
    training_states: np.ndarray | None = None
    validation_states: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    env_steps: int = 0

    def __post_init__(self) -> None:
        check_size(1, len(self.center))

    @staticmethod
    def from_space(space: spaces.Space, limits: Limits | None = None) -> "StateDataset":
        return StateDataset.from_bounds(resolve_bounds(get_vector_subspaces(space), limits), declared=limits is None)

    @staticmethod
    def from_bounds(bounds: np.ndarray, declared: bool) -> "StateDataset":
        """:param bounds: ``(low, high)`` by channel, with NaN where they are unknown."""
        low, high = np.where(np.isnan(bounds), [[-STANDARD_HALF_RANGE], [STANDARD_HALF_RANGE]], bounds)
        return StateDataset((low + high) / 2, (high - low) / 2, to_ranges(bounds), declared)

    @staticmethod
    def from_states(states: ArrayLike) -> "StateDataset":
        """:param states: Shape ``(steps, channels)`` in chronological order. The array is not copied."""
        rows = validate_rows(states, "The states")
        if len(rows) < MIN_ROWS:
            raise ValueError(f"The states must have at least {MIN_ROWS} rows for pretraining, got {len(rows)}.")
        training_count = len(rows) - max(1, int(len(rows) * _VALIDATION_FRACTION))
        bounds = compute_inlier_bounds(rows)
        training_states, validation_states = rows[:training_count], rows[training_count:]
        sample = _sample_without_outliers(rows, 0, training_count, bounds)
        if (rows.min(axis=0) < bounds[0]).any() or (rows.max(axis=0) > bounds[1]).any():
            training_states = sample
            validation_states = _sample_without_outliers(rows, training_count, len(rows), bounds)
        center = np.median(sample, axis=0)
        deviations = np.abs(sample - center)
        quantile, maximum = np.quantile(deviations, 0.99, axis=0), deviations.max(axis=0)
        return StateDataset(
            center,
            half_range=np.select([quantile > 0, maximum > 0], [quantile, maximum], np.maximum(np.abs(center), 1.0)),
            ranges=to_ranges(bounds),
            training_states=training_states,
            validation_states=validation_states,
            columns=states.columns if isinstance(states, NamedStates) else None,
        )


def _sample_without_outliers(rows: np.ndarray, start: int, stop: int, bounds: np.ndarray) -> np.ndarray:
    """Return a random sample of ``rows[start:stop]`` in order. A fixed stride could alias a periodic signal."""
    indices = np.random.default_rng(0).choice(stop - start, min(stop - start, _MAX_ROWS_FOR_STATISTICS), replace=False)
    return interpolate_outliers(rows, start + np.sort(indices), bounds)


def to_ranges(bounds: np.ndarray) -> tuple[Range | None, ...]:
    """Convert shape ``(2, channels)`` to one ``(low, high)`` for each channel, or None where it is NaN."""
    return tuple(None if np.isnan(low) else (low, high) for low, high in bounds.astype(float).T.tolist())


def check_size(row_count: int, channel_count: int) -> None:
    if channel_count > MAX_CHANNELS or row_count * channel_count > MAX_VALUES:
        raise ValueError(
            f"States of {row_count:,} rows × {channel_count:,} channels are past the limit of {MAX_CHANNELS:,} "
            f"channels and {MAX_VALUES:,} values. Pass one state in each row, and fewer rows or channels."
        )


def validate_rows(states: ArrayLike, source_name: str) -> np.ndarray:
    """
    Return ``states`` with shape ``(rows, channels)``. Raise ``ValueError`` unless all values are finite as float32.

    :param source_name: Identifies ``states`` in error messages.
    """
    array = np.asarray(states)
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"{source_name} must be a non-empty numeric array with one state in each row, got {array.dtype} of shape "
            f"{array.shape}. To read a file, call load_states(path)."
        )
    check_size(len(array), array.size // len(array))
    rows = array.reshape(len(array), -1)
    chunk_size = max(1, _VALUES_PER_CHUNK // rows.shape[1])
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        is_finite = np.abs(chunk.astype(np.result_type(rows, np.float32))) <= np.finfo(np.float32).max
        if not is_finite.all():
            row, column = np.argwhere(~is_finite)[0]
            raise ValueError(
                f"{source_name}: row {start + row}, column {column} (zero-based) is {chunk[row, column]}, expected a "
                "finite float32 value. Remove or impute NaN and infinite values."
            )
    return rows
