"""Closed-loop responses to a setpoint step and to a load on an actuator, simulated without noise."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_latent.surrogate.evaluation import ControllerFactory
from sb3_latent.surrogate.simulator import PlantModel, Simulator
from sb3_latent.window import encode_actions

LOAD_FRACTION = 0.05  # of an actuator's range


@dataclass(frozen=True)
class Responses:
    """
    The scenarios are a step of each setpoint, followed by a load on each continuous actuator. Each begins at step 0.

    :param steps: The time axis, which starts before 0.
    :param readings: Shape ``(steps, members, scenarios, channels)``.
    :param actions: Shape ``(steps, members, scenarios, action size)``, in the plant's units.
    :param steady_offsets: For each measured channel, the largest mean error at the end of a scenario.
    :param leaves_range: Whether a measured channel ends outside the log's range in any scenario.
    """

    steps: np.ndarray
    readings: np.ndarray
    actions: np.ndarray
    steady_offsets: np.ndarray
    leaves_range: bool


def simulate_responses(plant: PlantModel, create_controller: ControllerFactory, length: int) -> Responses | None:
    """
    Return None if there is neither a setpoint nor a continuous actuator.

    :param length: The number of steps of each scenario. The loop first settles for as many.
    """
    dataset, window, member_count = plant.dataset, plant.dataset.window, plant.dynamics.member_count
    setpoint_count = len(window.setpoints)
    scenario_count = setpoint_count + window.actions * isinstance(dataset.action_space, spaces.Box)
    if not scenario_count:
        return None
    simulator = Simulator(plant, np.full(member_count * scenario_count, _select_operating_point(plant)))
    simulator.innovation_scales[:] = 0
    compute_actions, scenarios = create_controller(simulator), np.tile(np.eye(scenario_count), (member_count, 1))
    measured_values = dataset.readings[:, window.measured_channels]
    setpoints = simulator.readings[:, window.setpoint_channels]
    step_sizes = np.copysign(measured_values.std(axis=0) / 2, measured_values.mean(axis=0) - setpoints)
    loads, readings, actions = np.zeros((len(scenarios), window.actions)), [], []
    for step in range(-length, length):
        if step == 0:
            simulator.set_setpoints(np.arange(len(scenarios)), setpoints + step_sizes * scenarios[:, :setpoint_count])
            loads[:, : scenario_count - setpoint_count] = 2 * LOAD_FRACTION * scenarios[:, setpoint_count:]
        readings.append(simulator.readings.copy())
        actions.append(simulator.limit_moves(compute_actions()))
        encoded_actions = encode_actions(actions[-1], dataset.action_space)
        simulator.step(encoded_actions, (encoded_actions + loads).clip(-1, 1))
    steps = np.arange(-(length // 10), length)
    reading_array, action_array = (
        np.reshape(values[-len(steps) :], (len(steps), member_count, scenario_count, -1))
        for values in (readings, actions)
    )
    final_errors = window.compute_errors(reading_array[-(length // 4) :]).mean(axis=0)
    leaves_range = bool(dataset.compute_range_excess(reading_array[-1], margin=0)[..., window.measured_channels].any())
    return Responses(steps, reading_array, action_array, np.abs(final_errors).mean(axis=0).max(axis=0), leaves_range)


def _select_operating_point(plant: PlantModel) -> int:
    """Return the step whose reading and action are the most typical, and whose tracking errors are small."""
    dataset = plant.dataset
    readings, actions = dataset.readings[dataset.step_rows], dataset.encoded_actions[dataset.step_rows]
    values = np.hstack([readings - readings.mean(axis=0), actions, dataset.window.compute_errors(readings)])
    distances = np.square(values / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)).sum(axis=1)
    is_settled = dataset.step_ages >= min(dataset.window.length, dataset.step_ages.max())
    return int(np.where(is_settled, distances, np.inf).argmin())
