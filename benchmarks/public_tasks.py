"""
Four public tasks on which learning in rounds was never tuned. Their thresholds were fixed before any run of it.

They need dm_control, gym-electric-motor and target-gym. Run this file to print the reference controllers' returns.
"""

import os
from itertools import product

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent import GaussianNoiseWrapper, SensorFaultWrapper

MOTOR_EPISODE_LENGTH = 200  # gym-electric-motor sets no time limit


class CartpoleSwingup(gym.Env):
    """The DeepMind Control Suite's cartpole-swingup, with the action repeat of 8 that PlaNet and DrQ use."""

    def __init__(self) -> None:
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self.env = suite.load("cartpole", "swingup")
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (5,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.env.task.random.seed(self.np_random.integers(2**32))
        return np.hstack(list(self.env.reset().observation.values()), dtype=np.float32), {}

    def step(self, action):
        time_steps = [self.env.step(action) for _ in range(8)]
        observation = np.hstack(list(time_steps[-1].observation.values()), dtype=np.float32)
        return observation, sum(time_step.reward for time_step in time_steps), False, time_steps[-1].last(), {}


def make_battery_env() -> gym.Env:
    from industrial_tasks import TargetGymEnv

    return TargetGymEnv("battery")


def make_motor_env(env_id: str, channels: list[int]) -> gym.Env:
    """:param channels: Indices into the motor's state, followed by its references."""
    import gym_electric_motor

    # A trip costs 1 / (1 - gamma). With the default of 0.9, tripping at once would beat a mediocre controller.
    env = gym_electric_motor.make(env_id, reward_function=dict(gamma=0.99), visualization=(), disable_env_checker=True)
    space = spaces.Box(-np.inf, np.inf, (len(channels),))
    env = gym.wrappers.TransformObservation(env, lambda parts: np.float32(np.hstack(parts)[channels]), space)
    return gym.wrappers.TimeLimit(env, MOTOR_EPISODE_LENGTH)


def make_converter_env() -> gym.Env:
    """Four switching states must make a DC motor's current follow a reference. All channels are measured."""
    return make_motor_env("Finite-CC-PermExDc-v0", list(range(6)))


def make_drive_env() -> gym.Env:
    """Two voltages must make two currents follow references. Only the currents are measured, late and with noise."""
    env = SensorFaultWrapper(make_motor_env("Cont-CC-ExtExDc-v0", [2, 3, 7, 8]), [1, 1, 0, 0])
    return GaussianNoiseWrapper(env, [0.02, 0.02, 0, 0])


def compute_swingup_reward(readings, actions, next_readings):
    """The task sums this over the eight repeats, and here the last one stands for all."""
    position, cosine, _, _, angular_velocity = next_readings.T
    factors = 1 + cosine, 1 + 0.1 ** ((position / 2) ** 2), 1 + 0.1 ** ((angular_velocity / 5) ** 2)
    return np.prod(factors, axis=0) * (1 - actions[:, 0] ** 2 / 5)


def compute_battery_reward(readings, actions, next_readings):
    """Without the task's cost of degradation, which depends on an unmeasured current."""
    return 1 - np.log1p(1e3 * np.abs(next_readings[:, 3] - next_readings[:, 4])) / np.log1p(1e3)


def is_battery_exhausted(readings, actions, next_readings):
    return (np.abs(next_readings[:, 0] - 0.5) >= 0.45) | (next_readings[:, 2] >= 60)


def create_motor_functions(currents: list[int], references: list[int]) -> tuple:
    def exceeds_limit(readings, actions, next_readings):
        return np.abs(next_readings[:, currents]).max(axis=1) > 1

    def compute_reward(readings, actions, next_readings):
        errors = np.abs(next_readings[:, currents] - readings[:, references]).mean(axis=1)
        return np.where(exceeds_limit(readings, actions, next_readings), -100, -errors / 2)

    return compute_reward, exceeds_limit


# The reward and termination functions that each task's author could supply, in terms of the readings
GIVEN_FUNCTIONS = {
    "swingup": (compute_swingup_reward, None),
    "battery": (compute_battery_reward, is_battery_exhausted),
    "converter": create_motor_functions([2], [5]),
    "drive": create_motor_functions([0, 1], [2, 3]),
}


def create_hysteresis_controller(band: float):
    return lambda reading: 1 if reading[5] - reading[2] > band else 2 if reading[2] - reading[5] > 2 * band else 0


def create_pi_controller(armature_gain: float, field_gain: float, integral_rate: float):
    integrals = np.zeros(2)

    def compute_action(reading):
        errors = (reading[2:] - reading[:2]) * [armature_gain, field_gain]
        integrals[:] = (integrals + integral_rate * errors).clip(-1, 1)
        return (errors + integrals).clip(-1, 1)

    return compute_action


def evaluate_controller(env: gym.Env, create_controller, parameters: tuple) -> float:
    total_reward, episode_count = 0.0, 40
    for seed in range(episode_count):
        reading, controller, is_done = env.reset(seed=seed)[0], create_controller(*parameters), False
        while not is_done:
            reading, reward, terminated, truncated, _ = env.step(controller(reading))
            total_reward, is_done = total_reward + reward, terminated or truncated
    return total_reward / episode_count


if __name__ == "__main__":
    for task_env, create_reference, grid in (
        (make_converter_env(), create_hysteresis_controller, [(0.02, 0.04, 0.08)]),
        (make_drive_env(), create_pi_controller, [(0.05, 0.15), (3, 30), (0.1, 0.3)]),
    ):
        print({values: round(evaluate_controller(task_env, create_reference, values), 2) for values in product(*grid)})
