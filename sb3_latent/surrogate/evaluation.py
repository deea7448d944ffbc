"""Closed-loop simulation of a controller through the episodes of the log, with their setpoints and disturbances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.logged_controller import LoggedController
from sb3_latent.surrogate.objective import Objective
from sb3_latent.surrogate.simulator import PlantModel, Simulator
from sb3_latent.window import decode_box_actions, encode_actions

# Creates the controller of a simulation. Each call of the result returns the next actions, in the plant's units.
ControllerFactory = Callable[[Simulator], Callable[[], np.ndarray]]

MAX_SEGMENT_LENGTH, _MAX_SEGMENT_COUNT = 500, 32
_RANGE_MARGIN = 0.25  # in widths of the log's range
_MAX_OUTSIDE_FRACTION = 0.05  # of an episode's steps


@dataclass(frozen=True)
class Performance:
    """
    Means per step. The first axis of each array is the member of the model.

    :param errors: The absolute tracking error of each measured channel.
    :param travel: The absolute change of each encoded action value.
    :param terminated_fractions: The fraction of the episodes that terminate or leave the safe bounds.
    :param outside_fractions: The fraction of the episodes in which a measured channel stays outside the log's range.
    """

    rewards: np.ndarray
    errors: np.ndarray
    travel: np.ndarray
    terminated_fractions: np.ndarray
    outside_fractions: np.ndarray


def wrap_predictor(predict: Callable[[np.ndarray], np.ndarray], observation_space: spaces.Space) -> ControllerFactory:
    return lambda simulator: lambda: predict(simulator.get_observations(observation_space))


def wrap_model(model: BaseAlgorithm) -> ControllerFactory:
    return wrap_predictor(
        lambda observations: model.predict(observations, deterministic=True)[0], model.observation_space
    )


def wrap_logged_controller(
    controller: LoggedController, initial_integrals: np.ndarray | None = None
) -> ControllerFactory:
    """:param initial_integrals: If None, they are estimated from the log where each simulation starts."""

    def create_controller(simulator: Simulator) -> Callable[[], np.ndarray]:
        space = controller.dataset.action_space
        if initial_integrals is None:
            integrals = controller.estimate_integrals(simulator.steps)
        else:
            integrals = np.tile(initial_integrals, (len(simulator.steps), 1))
        return lambda: decode_box_actions(controller.compute_actions(simulator.histories, integrals), space)

    return create_controller


def _select_segments(
    dataset: PlantDataset, step_count: int, max_length: int = MAX_SEGMENT_LENGTH
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the episodes in the first ``step_count`` steps, or an evenly spaced sample, and their lengths."""
    segments = [steps for steps in dataset.split_segments(max_length) if steps[0] < step_count]
    segments = segments[:: -(-len(segments) // _MAX_SEGMENT_COUNT)]
    return segments, np.array([dataset.random_episode_length or len(steps) for steps in segments])


def evaluate_controller(
    plant: PlantModel, objective: Objective, create_controller: ControllerFactory, max_length: int = MAX_SEGMENT_LENGTH
) -> Performance:
    """Simulate every segment of the log on every member. Steps after a termination have no reward."""
    dataset, member_count = plant.dataset, plant.dynamics.member_count
    segments, lengths = _select_segments(
        dataset, dataset.baseline_step_count if dataset.has_controller else len(dataset), max_length
    )
    segments, lengths = segments * member_count, np.tile(lengths, member_count)
    simulator = Simulator(plant, np.array([steps[0] for steps in segments]))
    compute_actions, window = create_controller(simulator), dataset.window
    sums = np.zeros((len(segments), 2 + len(window.setpoints) + window.actions))
    is_running, has_terminated = np.ones(len(segments), bool), np.zeros(len(segments), bool)
    outside_counts = np.zeros(len(segments), int)
    for index in range(lengths.max()):
        readings, actions = simulator.readings, simulator.limit_moves(compute_actions())
        encoded_actions = encode_actions(actions, dataset.action_space)
        moves, next_readings = simulator.compute_moves(encoded_actions), simulator.step(encoded_actions)
        rewards, is_terminated = objective.evaluate(readings, actions, next_readings, moves)
        is_running &= index < lengths
        errors = np.abs(window.compute_errors(next_readings))
        sums += is_running[:, None] * np.column_stack([is_running, rewards, errors, moves])
        excess = dataset.compute_range_excess(next_readings, _RANGE_MARGIN)[:, window.measured_channels]
        outside_counts += is_running & excess.any(axis=1)
        has_terminated |= is_running & (is_terminated | objective.find_unsafe_rows(next_readings))
        is_running &= ~is_terminated
        if not is_running.any():
            break
    sums = sums.reshape(member_count, -1, sums.shape[1]).sum(axis=1)
    errors, travel = np.split(sums[:, 2:] / sums[:, :1], [len(window.setpoints)], axis=1)
    rewards = sums[:, 1] * member_count / lengths.sum()
    fractions = np.reshape(
        [has_terminated, outside_counts > _MAX_OUTSIDE_FRACTION * lengths], (2, member_count, -1)
    ).mean(axis=2)
    return Performance(rewards, errors, travel, *fractions)


def evaluate_log(dataset: PlantDataset, objective: Objective) -> Performance:
    """Return the recorded performance on the segments that ``evaluate_controller`` simulates."""
    segments, lengths = _select_segments(dataset, dataset.baseline_step_count)
    steps = np.concatenate(segments)
    reward = objective.evaluate_log(dataset)[steps].sum() / lengths.sum()
    errors = np.abs(dataset.window.compute_errors(dataset.readings[dataset.step_rows[steps] + 1])).mean(axis=0)
    return Performance(
        np.array([reward]), errors[None], dataset.moves[steps].mean(axis=0)[None], np.zeros(1), np.zeros(1)
    )
