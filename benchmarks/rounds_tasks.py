"""The tasks of learning in rounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import public_tasks
import sensor_tasks  # noqa: F401
import unseen_tasks  # noqa: F401

from sb3_latent import GaussianNoiseWrapper


@dataclass(frozen=True)
class Task:
    """
    :param budget: The number of steps after which a run counts as unsolved.
    :param interval: The number of steps between the evaluations of a baseline.
    :param needs_history: Whether one reading does not determine the state.
    """

    make_env: Callable[[], gym.Env]
    threshold: float
    budget: int
    interval: int = 0
    needs_history: bool = False


def make_lander_env() -> gym.Env:
    return GaussianNoiseWrapper(gym.make("LunarLander-v3"), 0.01, clip=False)


TUNING_TASKS = {
    "cartpole": Task(partial(gym.make, "CartPole-v1"), 475, 5_000),
    "acrobot": Task(partial(gym.make, "Acrobot-v1"), -100, 8_000),
    "pendulum": Task(partial(gym.make, "Pendulum-v1"), -200, 3_000),
    "reacher": Task(partial(gym.make, "Reacher-v5"), -6, 6_000),
    "lane": Task(partial(gym.make, "LaneKeeping-v0"), 180, 3_000),
    "tanks": Task(partial(gym.make, "FourTanks-v0"), -12, 3_000),
    "double-pendulum": Task(partial(gym.make, "InvertedDoublePendulum-v5"), 9_100, 5_000),
    "motor": Task(partial(gym.make, "Motor-v0"), -6, 6_000, needs_history=True),
    "pendulum-angle": Task(partial(gym.make, "PendulumAngle-v0"), -220, 5_000, needs_history=True),
    "lander": Task(make_lander_env, 200, 8_000),
}
# The thresholds: 750 of 1,000; 85% of the published return of the battery's PID; and 1.5 times the cost of the
# reference controllers in public_tasks.py.
HELD_OUT_TASKS = {
    "swingup": Task(public_tasks.CartpoleSwingup, 750, 5_000, 250),
    "battery": Task(public_tasks.make_battery_env, 223, 3_000, 100),
    "converter": Task(public_tasks.make_converter_env, -6, 30_000, 250),
    "drive": Task(public_tasks.make_drive_env, -11.3, 3_000, 100, needs_history=True),
}
TASKS = {**TUNING_TASKS, **HELD_OUT_TASKS}
