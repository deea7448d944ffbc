"""
Held-out tasks, on which no setting of this package was tuned. Importing this module registers them.

Each has a continuous form, and one with a few fixed actions for DQN. The first two need gymnasium[mujoco].
Actions lie in [-1, 1], as SB3 advises: stock PPO does not learn the tanks in volts.
"""

from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class FourTanks(gym.Env):
    """
    Two pumps must hold two of four coupled tanks at their setpoints. Observation: levels and setpoints, in cm.

    The parameters are those of the minimum-phase plant in Johansson, "The quadruple-tank process" (2000).
    """

    AREAS, OUTLETS = np.array([28, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])
    FLOW_PER_VOLT = np.array([[0.7, 0], [0, 0.6], [0, 0.4], [0.3, 0]]) * [3.33, 3.35]

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (6,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = self.np_random.uniform([9, 9, 1, 1], [15, 15, 2, 2])
        self.setpoints = self.np_random.uniform(11, 14, 2)
        return np.float32([*self.levels, *self.setpoints]), {}

    def step(self, action):
        outflow = self.OUTLETS * np.sqrt(2 * 981 * self.levels)
        inflow = self.FLOW_PER_VOLT @ (3 + 3 * action) + [*outflow[2:], 0, 0]
        self.levels = (self.levels + 2 * (inflow - outflow) / self.AREAS).clip(0, 20)
        cost = np.abs(self.levels[:2] - self.setpoints).mean()
        return np.float32([*self.levels, *self.setpoints]), -cost, False, False, {}


class LaneKeeping(gym.Env):
    """
    A car at 20 m/s must follow a winding lane, with a lagging steering servo. It is a linear bicycle model.

    Observation: offset, heading error, lateral velocity, yaw rate, steering angle and road curvature, in SI units.
    """

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (6,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 6) * [0.8, 0.03, 0, 0, 0, 0.005]
        return np.float32(self.state), {}

    def step(self, action):
        _, heading, lateral_velocity, yaw_rate, steering, curvature = self.state
        front_force = 80e3 * (steering - (lateral_velocity + 1.2 * yaw_rate) / 20)
        rear_force = 80e3 * (1.6 * yaw_rate - lateral_velocity) / 20
        derivatives = [
            lateral_velocity + 20 * heading,
            yaw_rate - 20 * curvature,
            (front_force + rear_force) / 1500 - 20 * yaw_rate,
            (1.2 * front_force - 1.6 * rear_force) / 2500,
            (0.06 * action[0] - steering) / 0.15,
            self.np_random.normal(-0.3 * curvature, 0.01),
        ]
        self.state = self.state + 0.05 * np.array(derivatives)
        offset = abs(self.state[0])
        return np.float32(self.state), 1 - offset / 2, bool(offset > 2), False, {}


def make_discretized_env(env_id: str, levels: list[float]) -> gym.Env:
    """Discretize each action dimension to the values in ``levels``."""
    env = gym.make(env_id, disable_env_checker=True)
    actions = np.float32(list(product(levels, repeat=env.action_space.shape[0])))
    return gym.wrappers.TransformAction(env, lambda action_index: actions[action_index], spaces.Discrete(len(actions)))


gym.register("FourTanks-v0", FourTanks, max_episode_steps=60)
gym.register("LaneKeeping-v0", LaneKeeping, max_episode_steps=200)
for name, arguments in {
    "InvertedDoublePendulumLevels-v0": ("InvertedDoublePendulum-v5", [-0.4, -0.1, 0, 0.1, 0.4]),
    "ReacherLevels-v0": ("Reacher-v5", [-0.1, 0, 0.1]),
    "FourTanksLevels-v0": ("FourTanks-v0", [-1, 0, 1]),
    "LaneKeepingLevels-v0": ("LaneKeeping-v0", [-1, 0, 1]),
}.items():
    gym.register(name, partial(make_discretized_env, *arguments), disable_env_checker=True)
