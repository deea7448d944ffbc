"""The tasks with imperfect sensors. Importing this module registers them."""

from functools import partial

import gymnasium as gym
import numpy as np
import plants  # noqa: F401
from gymnasium import spaces

from sb3_latent import GaussianNoiseWrapper, SensorFaultWrapper


def make_partially_observed_env(env_id: str, channels: list[int], std: float = 0.0, delay: int = 0) -> gym.Env:
    env = gym.make(env_id, disable_env_checker=True)
    space = spaces.Box(env.observation_space.low[channels], env.observation_space.high[channels])
    env = gym.wrappers.TransformObservation(env, lambda state: state[channels], space)
    return SensorFaultWrapper(env, delay) if delay else GaussianNoiseWrapper(env, std, clip=False)


class Crane(gym.Env):
    """A trolley must bring its swinging load to a target. Observation: position, rope angle and target."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.angle, self.target = self.np_random.uniform(-1, 1, 3) * [1, 0.3, 1]
        self.velocity = self.angular_velocity = 0.0
        return np.float32([self.position, self.angle, self.target]), {}

    def step(self, action):
        acceleration = 2 * (int(action) - 1) - 0.5 * self.velocity
        self.velocity += 0.1 * acceleration
        self.angular_velocity += 0.1 * (-9.8 * np.sin(self.angle) - acceleration * np.cos(self.angle)) / 1.5
        self.position += 0.1 * self.velocity
        self.angle += 0.1 * self.angular_velocity
        cost = abs(self.position - self.target) + 1.5 * abs(np.sin(self.angle))
        return np.float32([self.position, self.angle, self.target]), -min(cost, 3), False, False, {}


class Levitator(gym.Env):
    """A fan must hold a ball at a height in a tube. Observation: height and target, in millimeters."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.target = self.np_random.uniform(0.25, 0.75, 2)
        self.velocity, self.air_speed = 0.0, 3.0
        return np.float32([self.height, self.target]) * 1000, {}

    def step(self, action):
        self.air_speed += 0.25 * (3 + 0.4 * (int(action) - 1) - self.air_speed)
        self.velocity += 0.05 * 9.8 * (((self.air_speed - 0.3 * self.velocity) / 3) ** 2 - 1)
        self.height += 0.05 * self.velocity
        if not 0 < self.height < 1:
            self.height, self.velocity = min(max(self.height, 0), 1), 0.0
        return np.float32([self.height, self.target]) * 1000, -5 * abs(self.height - self.target), False, False, {}


def make_noisy_env(env_class: type[gym.Env], std: list[float], delay: list[int]) -> gym.Env:
    return GaussianNoiseWrapper(SensorFaultWrapper(env_class(), delay), std)


for name, arguments in {
    "CartPolePositions-v0": ("CartPole-v1", [0, 2], 0.02),
    "CartPoleNoisy-v0": ("CartPole-v1", [0, 1, 2, 3], 0.2),
    "CartPoleLate-v0": ("CartPole-v1", [0, 1, 2, 3], 0, 4),
    "AcrobotAngles-v0": ("Acrobot-v1", [0, 1, 2, 3], 0.1),
    "LunarLanderPositions-v0": ("LunarLander-v3", [0, 1, 4, 6, 7], 0.01),
    "PendulumAngle-v0": ("Pendulum-v1", [0, 1], 0.03),
}.items():
    gym.register(name, partial(make_partially_observed_env, *arguments), disable_env_checker=True)

# Held-out tasks: the observer was not run on them before the published runs.
gym.register("Crane-v0", partial(make_noisy_env, Crane, [0.02, 0.03, 0], [0, 0, 0]), max_episode_steps=100)
gym.register("Levitator-v0", partial(make_noisy_env, Levitator, [10, 0], [1, 0]), max_episode_steps=100)
