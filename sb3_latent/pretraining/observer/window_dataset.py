"""Transitions as the windows that ``SensorHistoryWrapper`` would have returned, with their subsequent rows."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_latent.data.outliers import compute_inlier_bounds, interpolate_outliers
from sb3_latent.data.transitions import Transitions
from sb3_latent.window import Window, encode_actions

MIN_WINDOWS = 50

_FORECAST_HORIZON = 4
_MAX_WINDOWS = 4_096  # enough to estimate the few coefficients of a filter
_MAX_VALUES = 2**23
_VALIDATION_FRACTION = 0.2
_MAX_SEGMENT_LENGTH = 100
_MIN_RELATIVE_ACTION_MAGNITUDE = 0.025  # of the action space's bounds


@dataclass(frozen=True)
class WindowDataset:
    """
    :param rows: Shape ``(windows, length, row_width)``. The last column is 1, or 0 in a row of padding.
    :param future_rows: Shape ``(windows, horizon, row_width)``. Rows after the end of the episode are padding.
    :param validation_mask: True for the windows of the validation split.
    :param end_indices: The index in the transitions of each window's last row.
    :param reading_bounds: The minimum and maximum of each channel. Outliers beyond them are interpolated in the rows.
    """

    layout: Window
    rows: np.ndarray
    future_rows: np.ndarray
    validation_mask: np.ndarray
    end_indices: np.ndarray
    reading_bounds: np.ndarray

    @property
    def valid_row_counts(self) -> np.ndarray:
        return self.rows[..., -1].sum(axis=1).astype(int)

    @property
    def latest_readings(self) -> np.ndarray:
        return self.rows[:, -1, : self.layout.readings]


def build_window_dataset(
    transitions: Transitions, layout: Window, action_space: spaces.Space, seed: int
) -> WindowDataset:
    """Return the windows with at least two valid rows and a next reading, subsampled uniformly if there are many."""
    transitions.check_compatible(layout.readings, action_space)
    episode_starts = transitions.episode_starts
    end_indices = np.flatnonzero(~episode_starts[:-1] & ~episode_starts[1:])
    usable_count = len(end_indices)
    if usable_count < MIN_WINDOWS:
        raise ValueError(
            f"transitions must contain at least {MIN_WINDOWS} steps that are neither the first nor the last of an "
            f"episode, got {usable_count}. Record more steps or longer episodes, or increase rollout_steps: 500 is "
            "usually enough, with at least 8 for each parallel environment."
        )
    _check_actions_vary(transitions.actions, action_space)
    generator = np.random.default_rng(seed)
    max_windows = min(_MAX_WINDOWS, max(10 * MIN_WINDOWS, _MAX_VALUES // layout.size))
    if usable_count > max_windows:
        end_indices = np.sort(generator.choice(end_indices, max_windows, replace=False))
    episode_boundaries = np.append(np.flatnonzero(episode_starts), len(transitions))
    episodes = np.searchsorted(episode_boundaries, end_indices, side="right") - 1
    start, stop = episode_boundaries[episodes, None], episode_boundaries[episodes + 1, None]

    indices = end_indices[:, None] + np.arange(1 - layout.length, 1 + _FORECAST_HORIZON)
    clipped_indices = indices.clip(start, stop - 1)
    actions = encode_actions(transitions.actions[clipped_indices.ravel() - 1], action_space).reshape(*indices.shape, -1)
    has_action, is_valid = ((indices >= start + lag) & (indices < stop) for lag in (1, 0))
    reading_bounds = compute_inlier_bounds(transitions.observations)
    readings = interpolate_outliers(transitions.observations, clipped_indices, reading_bounds)
    rows = np.dstack([readings, actions * has_action[..., None], is_valid])

    # The validation split consists of contiguous segments, so that a single long episode can be split too.
    segment_length = min(_MAX_SEGMENT_LENGTH, usable_count // 10)
    _, segments = np.unique(start[:, 0] + (end_indices - start[:, 0]) // segment_length, return_inverse=True)
    segment_count = segments.max() + 1
    validation_mask = generator.permutation(segment_count)[segments] < _VALIDATION_FRACTION * segment_count
    past_rows, future_rows = np.split(rows, [layout.length], axis=1)
    return WindowDataset(layout, past_rows, future_rows, validation_mask, end_indices, reading_bounds)


def _check_actions_vary(actions: np.ndarray, action_space: spaces.Space) -> None:
    """Raise ``ValueError`` if ``actions`` are constant, or so small for ``action_space`` that their units differ."""
    is_varying = actions.max(axis=0) > actions.min(axis=0)
    if not is_varying.any():
        raise ValueError(
            f"transitions.actions must vary, got the constant action {actions[0].tolist()}. "
            "Record with random actions, or add a random dither to the controller's output."
        )
    if isinstance(action_space, spaces.Box) and action_space.is_bounded():
        low, high = action_space.low.ravel(), action_space.high.ravel()
        min_magnitude = _MIN_RELATIVE_ACTION_MAGNITUDE * np.maximum(np.abs(low), np.abs(high))
        if (is_too_small := is_varying & (np.abs(actions).max(axis=0) < min_magnitude)).any():
            index = is_too_small.argmax()
            raise ValueError(
                f"transitions.actions[:, {index}] covers only {actions[:, index].min():.4g} to "
                f"{actions[:, index].max():.4g} of the action space's {low[index]:.4g} to {high[index]:.4g}. The "
                "likely cause is different units, such as a fraction for a percentage. Convert the actions to the "
                "units of step(). If they are in those units, record larger actions or narrow the action space."
            )
