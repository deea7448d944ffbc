"""Transitions in the form that the dynamics model, the simulator and the report read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from sb3_latent.data.outliers import compute_inlier_bounds, interpolate_outliers
from sb3_latent.data.transitions import Transitions
from sb3_latent.pretraining.observer.linear_maps import AnglePair, find_angle_pairs
from sb3_latent.window import Window, encode_actions

_MIN_ACTION_STD = 1e-3
_MIN_EPISODE_COUNT = 3  # to tell an outlier among the first readings of episodes


@dataclass(frozen=True, eq=False)
class PlantDataset:
    """
    A log, in which a *step* is a row that has a next row in its episode.

    :param readings: Shape ``(rows, channels)``, with isolated outliers interpolated.
    :param actions: The action after each reading, as the plant's ``step`` takes it.
    :param encoded_actions: ``actions`` as a history records them.
    :param first_rows: For each row, the index of its episode's first row.
    :param step_rows: The row index of each step.
    :param baseline_step_count: The number of initial steps that no learned policy took.
    :param random_episode_length: If those steps were random, the length of an episode that does not terminate.
        None if a controller took them.
    """

    window: Window
    action_space: spaces.Space
    channel_names: tuple[str, ...]
    readings: np.ndarray
    actions: np.ndarray
    encoded_actions: np.ndarray
    first_rows: np.ndarray
    step_rows: np.ndarray
    baseline_step_count: int
    random_episode_length: int | None = None

    @staticmethod
    def from_transitions(transitions: Transitions, window: Window, action_space: spaces.Space) -> "PlantDataset":
        transitions.check_compatible(window.readings, action_space)
        rows, observations = np.arange(len(transitions)), transitions.observations
        bounds = compute_inlier_bounds(observations)
        if transitions.episode_starts.sum() >= _MIN_EPISODE_COUNT:  # a short transient at every start is no outlier
            start_bounds = compute_inlier_bounds(observations[transitions.episode_starts])
            bounds = np.stack([np.minimum(bounds[0], start_bounds[0]), np.maximum(bounds[1], start_bounds[1])])
        readings = interpolate_outliers(observations, rows, bounds)
        return PlantDataset(
            window,
            action_space,
            transitions.columns or tuple(f"channel {index}" for index in range(window.readings)),
            readings.astype(np.float32),
            transitions.actions.reshape(len(rows), *(action_space.shape or ())).astype(action_space.dtype),
            encode_actions(transitions.actions, action_space).astype(np.float32),
            np.maximum.accumulate(np.where(transitions.episode_starts, rows, 0)),
            np.flatnonzero(~transitions.episode_starts[1:]),
            int(np.count_nonzero(~transitions.episode_starts[1:])),
        )

    def __len__(self) -> int:
        return len(self.step_rows)

    @property
    def has_controller(self) -> bool:
        """With a controller, a policy must be robust and stay near the data. Without one, it must explore."""
        return self.random_episode_length is None

    @cached_property
    def bounds(self) -> np.ndarray:
        """The minimum and the maximum of each channel."""
        return np.stack([self.readings.min(axis=0), self.readings.max(axis=0)])

    @cached_property
    def reading_scale(self) -> np.ndarray:
        """The std of each channel. It is infinite for a constant one, which a division thus removes."""
        return np.where(np.ptp(self.bounds, axis=0) > 0, self.readings.std(axis=0), np.inf)

    @cached_property
    def angle_pairs(self) -> tuple[AnglePair, ...]:
        """The channels that are the cosine and the sine of an angle. Under a controller, they stay near the data."""
        pairs = [] if self.has_controller else find_angle_pairs(self.readings)
        return tuple(pair for pair in pairs if set(pair).isdisjoint(self.window.setpoint_channels))

    @cached_property
    def action_mean(self) -> np.ndarray:
        return self.encoded_actions[self.step_rows].mean(axis=0)

    @cached_property
    def action_std(self) -> np.ndarray:
        """The std of each encoded action value, which is positive."""
        return np.maximum(self.encoded_actions[self.step_rows].std(axis=0), _MIN_ACTION_STD)

    @cached_property
    def moves(self) -> np.ndarray:
        """The absolute change of the encoded action in each step. An episode's first action is no move."""
        rows = self.step_rows
        return np.abs(self.encoded_actions[rows] - self.encoded_actions[rows - 1]) * (self.step_ages > 0)[:, None]

    @cached_property
    def step_ages(self) -> np.ndarray:
        """For each step, the number of steps that precede it in its episode."""
        return self.step_rows - self.first_rows[self.step_rows]

    def compute_range_excess(self, readings: np.ndarray, margin: float) -> np.ndarray:
        """Return how far each reading is outside the log's range plus ``margin``. Both are in widths of the range."""
        low, high = self.bounds
        excess = np.maximum(low - readings, readings - high) / np.where(high > low, high - low, np.inf) - margin
        excess[..., self.window.setpoint_channels] = 0
        return excess.clip(0)

    def get_histories(self, steps: np.ndarray) -> np.ndarray:
        """Return the history before each of ``steps``, with shape ``(steps, length, row_width)``."""
        last_rows = self.step_rows[steps, None]
        rows, first_rows = last_rows + np.arange(1 - self.window.length, 1), self.first_rows[last_rows]
        actions = self.encoded_actions[np.maximum(rows - 1, 0)] * (rows > first_rows)[..., None]
        return np.dstack([self.readings[np.maximum(rows, first_rows)], actions, rows >= first_rows])

    def split_segments(self, max_length: int) -> list[np.ndarray]:
        """Return the steps of each episode, with long episodes split into equal parts of at most ``max_length``."""
        episodes = np.split(np.arange(len(self)), np.flatnonzero(self.step_ages == 0)[1:])
        return [part for steps in episodes for part in np.array_split(steps, -(-len(steps) // max_length))]
