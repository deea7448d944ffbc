"""A linear plant with known dynamics, and logs of it under a known PI controller."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent import SensorHistoryWrapper, Transitions
from sb3_latent.surrogate.task import create_task

DEAD_TIME, POLE, GAIN = 3, 0.85, 0.1  # the gain is per percent and step
PROPORTIONAL_GAIN, INTEGRAL_GAIN = 0.6, 0.05
COLUMNS = ("temperature", "ambient", "setpoint")


class LinearPlant(gym.Env):
    """Observation: a temperature near 350 K, a measured disturbance and the setpoint. Action: 0 to 100, or 3 levels."""

    def __init__(self, is_discrete=False, gain=GAIN):
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Discrete(3) if is_discrete else spaces.Box(0, 100, (1,))
        self.gain, self.call_count = gain, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.setpoint = self.np_random.uniform(340, 360, 2)
        self.ambient, self.powers, self.step_count = 0.0, [50.0] * DEAD_TIME, 0
        return self.read_sensors(), {}

    def step(self, action):
        self.powers.append(50.0 * action if isinstance(self.action_space, spaces.Discrete) else float(action[0]))
        self.temperature = 350 + POLE * (self.temperature - 350) + self.gain * (self.powers.pop(0) - 50) + self.ambient
        self.ambient = 0.9 * self.ambient + self.np_random.normal(0, 0.05)
        self.step_count += 1
        return self.read_sensors(), -abs(self.temperature - self.setpoint), False, self.step_count >= 60, {}

    def read_sensors(self):
        self.call_count += 1
        return np.float32([self.temperature + self.np_random.normal(0, 0.01), self.ambient, self.setpoint])


class PIController:
    def __init__(self, is_discrete=False):
        self.is_discrete = is_discrete
        self.reset()

    def reset(self):
        self.integral = 0.0

    def __call__(self, reading):
        self.integral += INTEGRAL_GAIN * (reading[2] - reading[0])
        power = 50 + self.integral + PROPORTIONAL_GAIN * (reading[2] - reading[0])
        return int(np.clip(round(power / 50), 0, 2)) if self.is_discrete else np.float32([power])


def make_env(is_discrete=False, gain=GAIN):
    return SensorHistoryWrapper(LinearPlant(is_discrete, gain), length=8, setpoints={0: 2})


@cache
def record_log(is_discrete=False, dither=10, gain=GAIN, episode_count=16):
    plant, generator, rows = LinearPlant(is_discrete, gain), np.random.default_rng(0), []
    for seed in range(episode_count):
        reading, controller, truncated, offset = plant.reset(seed=seed)[0], PIController(is_discrete), False, 0
        while not truncated:
            action = controller(reading)
            if generator.random() < 0.3:
                offset = generator.uniform(-dither, dither)
                action = generator.integers(3) if is_discrete else action
            action = action if is_discrete else np.float32(action + offset).clip(0, 100)
            rows.append((reading, action, plant.step_count == 0))
            reading, _, _, truncated, _ = plant.step(action)
    return Transitions(*map(np.array, zip(*rows, strict=True)), columns=COLUMNS, action_columns=("power",))


@cache
def get_task(is_discrete=False):
    return create_task(make_env(is_discrete), record_log(is_discrete), None, None, seed=0)


def measure_error(predict, env, load=0, first_step=0):
    """Return the mean absolute tracking error on episodes that no log contains."""
    errors = []
    for seed in range(100, 105):
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(predict(observation))
            env.unwrapped.powers[-1] += load
            errors += [-reward] * (env.unwrapped.step_count > first_step)
    return np.mean(errors)


def measure_controller_error(is_discrete=False):
    controller, plant = PIController(is_discrete), LinearPlant(is_discrete)

    def compute_action(reading):
        if plant.step_count == 0:
            controller.reset()
        return controller(reading)

    return measure_error(compute_action, plant)
