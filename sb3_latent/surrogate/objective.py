"""The reward and the termination of simulated steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_latent.pretraining.observer.fit import compute_error_scale
from sb3_latent.sensors.fallback import SafeBounds
from sb3_latent.surrogate.dataset import PlantDataset

StepFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_ERROR_RESOLUTION = 0.1  # of the log's RMS error. Above it, halving an error always gains the same reward.
_MAX_ERROR = 30.0  # in RMS errors of the log. Here the tracking reward reaches 0.
_MOVE_COST = 0.1  # of a move by the std of the logged actions


@dataclass(frozen=True)
class Objective:
    """
    :param reward_function: Maps batches of readings, actions and next readings to rewards.
    :param termination_function: Maps the same batches to booleans. If None, no episode terminates.
    :param move_costs: The cost of changing each encoded action value by 1, which is subtracted from the reward.
    :param safe_bounds: Those of a fallback controller.
    """

    reward_function: StepFunction
    termination_function: StepFunction | None
    move_costs: np.ndarray
    safe_bounds: SafeBounds = field(default_factory=dict)

    @staticmethod
    def create(
        dataset: PlantDataset, reward_function: StepFunction | None, termination_function: StepFunction | None
    ) -> "Objective":
        """Without ``reward_function``, small tracking errors and few moves are rewarded."""
        if reward_function is not None:
            return Objective(reward_function, termination_function, np.zeros(dataset.window.actions))
        window = dataset.window
        if not window.setpoints:
            raise ValueError(
                "reward_function is None and env declares no setpoints, so there is nothing to optimize. Declare them "
                "with SensorHistoryWrapper(env, setpoints={measured_index: setpoint_index}), or pass reward_function."
            )
        resolution = _ERROR_RESOLUTION * compute_error_scale(window, dataset.readings)

        def compute_tracking_reward(readings: np.ndarray, actions: np.ndarray, next_readings: np.ndarray) -> np.ndarray:
            costs = np.log1p(np.abs(window.compute_errors(next_readings)) / resolution)
            return 1 - costs.mean(axis=1) / np.log1p(_MAX_ERROR / _ERROR_RESOLUTION)

        return Objective(
            compute_tracking_reward, termination_function, _MOVE_COST / dataset.action_std / window.actions
        )

    def evaluate(
        self, readings: np.ndarray, actions: np.ndarray, next_readings: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """
        Return the rewards and the terminations.

        :param moves: The absolute change of each encoded action value.
        """
        batch = readings, actions, next_readings
        rewards = _call_step_function("reward_function", self.reward_function, *batch) - moves @ self.move_costs
        if self.termination_function is None:
            return rewards, np.zeros(len(rewards), bool)
        return rewards, _call_step_function("termination_function", self.termination_function, *batch) != 0

    def find_unsafe_rows(self, readings: np.ndarray) -> np.ndarray:
        return _find_rows_outside(self.safe_bounds, readings)

    def evaluate_log(self, dataset: PlantDataset) -> np.ndarray:
        """Return the reward of each recorded step."""
        rows = dataset.step_rows
        batches = dataset.readings[rows], dataset.actions[rows], dataset.readings[rows + 1]
        return self.evaluate(*batches, dataset.moves)[0]


def _find_rows_outside(safe_bounds: SafeBounds, readings: np.ndarray) -> np.ndarray:
    values, (low, high) = readings[:, list(safe_bounds)], np.reshape(list(safe_bounds.values()), (-1, 2)).T
    return ((values < low) | (values > high)).any(axis=1)


def create_bounds_termination(safe_bounds: SafeBounds) -> StepFunction:
    """Return the termination function that is True where a channel of the next reading is outside its bounds."""
    return lambda readings, actions, next_readings: _find_rows_outside(safe_bounds, next_readings)


def check_step_functions(
    reward_function: StepFunction | None,
    termination_function: StepFunction | None,
    channel_count: int,
    action_space: Any,
) -> None:
    """Check the shapes that the functions return, before there are any readings."""
    batch_size = channel_count + 2  # differs from the length of a row
    readings = np.ones((batch_size, channel_count), np.float32)
    actions = np.zeros((batch_size, *action_space.shape), action_space.dtype)
    for name, function in dict(reward_function=reward_function, termination_function=termination_function).items():
        if function is not None:
            with np.errstate(all="ignore"):
                _evaluate_batch(name, function, readings, actions, readings)


def _evaluate_batch(name: str, function: StepFunction, *batches: np.ndarray) -> np.ndarray:
    values = np.asarray(function(*(batch.copy() for batch in batches)), dtype=float)
    if values.shape != (len(batches[0]),):
        raise ValueError(
            f"{name} must return one value for each row of its batches, with shape {(len(batches[0]),)}, got shape "
            f"{values.shape} for readings of shape {batches[0].shape}. Select a channel as readings[:, index]."
        )
    return values


def _call_step_function(name: str, function: StepFunction, *batches: np.ndarray) -> np.ndarray:
    values = _evaluate_batch(name, function, *batches)
    if not (is_finite := np.isfinite(values)).all():
        readings, actions, next_readings = (batch[is_finite.argmin()].tolist() for batch in batches)
        raise ValueError(
            f"{name} must return finite values, got {values[is_finite.argmin()]} for {readings=}, {actions=} and "
            f"{next_readings=}. Simulated readings can leave the log's range, so clip the argument of a root or a "
            "logarithm."
        )
    return values
