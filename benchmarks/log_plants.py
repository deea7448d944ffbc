"""A user's inputs for target-gym 0.6.1's plants: a PID's log, the setpoints, the safe bounds and the reward."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from industrial_tasks import TargetGymEnv, get_compiled_plant
from target_gym import registry
from target_gym.runners.runners import baseline_policy

from sb3_latent import Transitions

MIN_ROW_COUNT, MIN_EPISODE_COUNT = 3000, 3
DITHER_AMPLITUDE = 0.2  # a tenth of the range of the actions, which is -1 to 1
DITHER_SWITCH_PROBABILITY = 0.25


@dataclass(frozen=True)
class PlantDescription:
    """
    :param safe_bounds: The limits at which the plant trips, for the channels that show them.
    :param compute_reward: Maps target-gym's parameters, next readings and actions to the plant's reward.
    :param is_reward_exact: False if the plant's own reward depends on a state that the readings do not show.
    """

    setpoints: dict[int, int]
    safe_bounds: dict[int, tuple[float, float]]
    compute_reward: Callable
    is_reward_exact: bool = True


def score_error(error, floor, envelope):
    return (1 - np.log1p(np.abs(error) / floor) / np.log1p(envelope / floor)).clip(0, 1)


def compute_cstr_reward(params, readings, actions):
    return score_error(readings[:, 0] - readings[:, 2], params.precision_floor, params.C_a_max - params.C_a_min)


def compute_ph_reward(params, readings, actions):
    return score_error(readings[:, 0] - readings[:, 2], params.precision_floor, params.pH_max - params.pH_min)


def compute_distillation_reward(params, readings, actions):
    return score_error(readings[:, :2] - readings[:, 4:], params.precision_floor, 1).prod(axis=1)


def compute_four_tank_reward(params, readings, actions):
    return score_error(readings[:, :2] - readings[:, 4:], params.precision_floor, params.h_max - params.h_min).mean(1)


def compute_boiler_reward(params, readings, actions):
    floors = np.array([params.level_precision_floor, params.pressure_precision_floor])
    envelopes = np.array([params.level_trip, params.pressure_max - params.pressure_min])
    return score_error(readings[:, :2] - readings[:, 5:], floors, envelopes).mean(axis=1)


def compute_hvac_reward(params, readings, actions):
    return score_error(readings[:, 0] - readings[:, 6], params.precision_floor, params.T_air_max - params.T_air_min)


def compute_turbine_reward(params, readings, actions):
    pitch_command = params.pitch_min + (actions[:, 0] + 1) / 2 * (params.pitch_max - params.pitch_min)
    activity = np.abs(pitch_command - readings[:, 1]) / params.pitch_max
    tracking = score_error(1e6 * (readings[:, 3] - readings[:, 4]), params.precision_floor, params.power_envelope)
    return tracking * (1 - params.pitch_activity_weight * activity)


def compute_kiln_reward(params, readings, actions):
    return score_error((readings[:, 0] - readings[:, 7]) / 100, params.precision_floor, 1)


def compute_furnace_reward(params, readings, actions):
    """The plant scores the true temperature, of which the reading is a delayed measurement."""
    return score_error(readings[:, 0] - readings[:, 4], params.precision_floor, params.T_crown_max - params.T_crown_min)


def compute_reactor_reward(params, readings, actions):
    """The plant averages this over ten substeps. After 864 steps, it runs only one, and pays a tenth."""
    rod_error = np.abs(actions[:, 0] - readings[:, 2]) * (params.rho_ext_max - params.rho_ext_min) / 2
    tracking = score_error(readings[:, 0] - readings[:, 3], params.precision_floor, params.n_max - params.n_min)
    return tracking * (1 - params.rod_motion_weight * rod_error / abs(params.rho_ext_min))


TUNING_PLANTS = {
    "cstr": PlantDescription({0: 2}, {0: (0.7, 1), 1: (300, 350)}, compute_cstr_reward),
    "ph_neutralization": PlantDescription({0: 2}, {0: (2, 12)}, compute_ph_reward),
    "distillation": PlantDescription({0: 4, 1: 5}, {0: (0.9, np.inf), 1: (-np.inf, 0.1)}, compute_distillation_reward),
    "four_tank": PlantDescription({0: 4, 1: 5}, dict.fromkeys(range(4), (0.05, 1.5)), compute_four_tank_reward),
    "boiler_drum": PlantDescription({0: 5, 1: 6}, {0: (-0.25, 0.25), 1: (65, 105)}, compute_boiler_reward),
    "hvac": PlantDescription({0: 6}, {0: (5, 35)}, compute_hvac_reward),
}
HELD_OUT_PLANTS = {
    "wind_turbine": PlantDescription({3: 4}, {0: (4.84, 15.125)}, compute_turbine_reward),
    "cement_kiln": PlantDescription({0: 7}, {1: (1620, 1900)}, compute_kiln_reward),
    "glass_furnace": PlantDescription({0: 4}, {0: (1427, 1677)}, compute_furnace_reward, is_reward_exact=False),
    "reactor": PlantDescription({0: 3}, {0: (0.01, 1.5), 1: (500, 620)}, compute_reactor_reward, is_reward_exact=False),
}
PLANTS = {**TUNING_PLANTS, **HELD_OUT_PLANTS}


def create_reward_function(name):
    params = get_compiled_plant(name).params
    return lambda readings, actions, next_readings: PLANTS[name].compute_reward(params, next_readings, actions)


def create_pid(name):
    """Return the plant's tuned PID, for one episode."""
    return baseline_policy(registry.get(name), "pid")


def record_log(name, seed, has_dither=True):
    """Return the PID's log. An exact reward is checked against the reward function that the policy is given."""
    env, generator = TargetGymEnv(name), np.random.default_rng(seed)
    row_count = max(MIN_ROW_COUNT, MIN_EPISODE_COUNT * int(env.plant.params.max_steps_in_episode))
    env.reset(seed=seed)
    rows, next_readings, rewards, is_done = [], [], [], True
    for _ in range(row_count):
        if is_done:
            reading, pid, dither = env.reset()[0], create_pid(name), np.zeros(env.action_space.shape)
        if has_dither and generator.random() < DITHER_SWITCH_PROBABILITY:
            dither = generator.uniform(-DITHER_AMPLITUDE, DITHER_AMPLITUDE, dither.shape)
        action = np.clip(pid(reading) + dither, env.action_space.low, env.action_space.high).astype(np.float32)
        rows.append((reading, action, is_done))
        reading, reward, terminated, truncated, _ = env.step(action)
        is_done = terminated or truncated
        next_readings.append(reading)
        rewards.append(reward)
    readings, actions, episode_starts = map(np.array, zip(*rows, strict=True))
    expected_rewards = create_reward_function(name)(readings, actions, np.array(next_readings))
    if PLANTS[name].is_reward_exact and (error := np.abs(expected_rewards - rewards).mean()) > 2e-3:
        raise ValueError(f"The reward function of {name} differs from the plant's by {error:.3g} on average.")
    return Transitions(readings, actions, episode_starts)
