"""
Three small plants in physical units, each with a PID controller as a baseline.

Use them as templates. Importing this module registers ``Tank-v0``, ``TankContinuous-v0``, ``Motor-v0``
and ``Heater-v0``.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent import GaussianNoiseWrapper, SensorFaultWrapper


class Tank(gym.Env):
    """A heated tank. Observation: liquid and heater temperature (K), pressure (Pa) and setpoint (K)."""

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = spaces.Box(0, 100, (1,)) if continuous else spaces.Discrete(3)  # percent; or 0, 50, 100

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.liquid, self.setpoint = self.np_random.uniform([345, 347], [355, 353])
        self.heater, self.drift = self.liquid + 3, 0.0
        return self.read_sensors(), {}

    def step(self, action):
        power = 50 * action if isinstance(self.action_space, spaces.Discrete) else action[0]
        self.heater += 0.06 * float(power) - 0.5 * (self.heater - self.liquid)
        self.liquid += 0.1 * (self.heater - self.liquid) - 0.02 * (self.liquid - 320)
        self.drift += self.np_random.normal(0, 20)
        return self.read_sensors(), -abs(self.liquid - self.setpoint) / 5, False, False, {}

    def read_sensors(self) -> np.ndarray:
        pressure = 101_325 + 600 * (self.liquid - 350) + self.drift
        return np.float32([self.liquid, self.heater, pressure, self.setpoint])


class Motor(gym.Env):
    """A DC motor that tracks a reference angle. Observation: both angles (rad). Action: -12, 0 or 12 V."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.reference = self.np_random.uniform(-1, 1, 2)
        self.speed = 0.0
        return np.float32([self.angle, self.reference]), {}

    def step(self, action):
        self.speed += 0.04 * (12 * (int(action) - 1) - 3 * self.speed)
        self.angle += 0.04 * self.speed
        return np.float32([self.angle, self.reference]), -min(abs(self.angle - self.reference), 2), False, False, {}


def make_motor_with_sensor_faults() -> gym.Env:
    """Measure the angle with a rotary encoder of 1,024 counts per revolution, a delay of two steps and noise."""
    delayed_env = SensorFaultWrapper(Motor(), delay=[2, 0], resolution=[2 * np.pi / 1024, 0])
    return GaussianNoiseWrapper(delayed_env, std=[0.02, 0])


class Heater(gym.Env):
    """
    A heater for flowing water, with a dead time of six steps and a noisy thermometer. The action is the power (%).

    Observation: outlet temperature, inlet temperature and setpoint (°C). The setpoint changes every 100 steps.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inlet, self.outlet, self.setpoint = self.np_random.uniform([12, 45, 45], [22, 60, 60])
        self.heating, self.step_count = self.outlet - self.inlet, 0
        self.pipe = [self.outlet] * 6
        return self.read_sensors(), {}

    def step(self, action):
        self.inlet += 0.01 * (17 - self.inlet) + self.np_random.normal(0, 0.3)
        self.heating += 0.3 * (0.7 * float(action[0]) - self.heating)
        self.pipe.append(self.inlet + self.heating)
        self.outlet += 0.1 * (self.pipe.pop(0) - self.outlet)
        self.step_count += 1
        if self.step_count % 100 == 0:
            self.setpoint = self.np_random.uniform(45, 60)
        return self.read_sensors(), -abs(self.outlet - self.setpoint), False, False, {}

    def read_sensors(self) -> np.ndarray:
        return np.float32([self.outlet + self.np_random.normal(0, 0.05), self.inlet, self.setpoint])


class PID:
    """Outputs ``offset`` plus the P, I and D terms. ``compare`` calls ``reset()`` before each episode."""

    def __init__(self, proportional: float, integral: float, derivative: float, offset: float = 0) -> None:
        self.gains, self.offset = np.array([proportional, integral, derivative]), offset
        self.reset()

    def reset(self) -> None:
        self.error_sum, self.previous_error = 0.0, None

    def compute_output(self, error: float) -> float:
        error_delta = 0.0 if self.previous_error is None else error - self.previous_error
        self.error_sum, self.previous_error = self.error_sum + error, error
        return self.offset + self.gains @ [error, self.error_sum, error_delta]


class TankPID(PID):
    """For ``TankContinuous-v0``. Its gains come from a grid search."""

    def __init__(self) -> None:
        super().__init__(240, 0.1, 100, offset=50)

    def __call__(self, observation: np.ndarray) -> float:
        liquid, _, _, setpoint = observation
        return self.compute_output(setpoint - liquid)


class MotorPID(PID):
    """For ``Motor-v0``: it selects the nearest voltage. Its gains come from a grid search."""

    def __init__(self) -> None:
        super().__init__(40, 0, 120)

    def __call__(self, observation: np.ndarray) -> int:
        angle, reference = observation
        return int(np.clip(round(self.compute_output(reference - angle) / 12), -1, 1)) + 1


class HeaterPID(PID):
    """For ``Heater-v0``. Its gains come from a grid search, and its integral stops while the power is at a limit."""

    def __init__(self) -> None:
        super().__init__(2, 0.13, 8, offset=50)

    def __call__(self, observation: np.ndarray) -> float:
        outlet, _, setpoint = observation
        if not 0 <= (power := self.compute_output(setpoint - outlet)) <= 100:
            self.error_sum -= setpoint - outlet
        return float(np.clip(power, 0, 100))


gym.register("Heater-v0", Heater, max_episode_steps=300)
gym.register("Tank-v0", Tank, max_episode_steps=40)
gym.register("TankContinuous-v0", Tank, max_episode_steps=40, kwargs=dict(continuous=True))
gym.register("Motor-v0", make_motor_with_sensor_faults, max_episode_steps=50)
