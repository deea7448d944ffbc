"""Steps the first environment of a ``VecEnv`` directly, bypassing wrappers such as ``VecNormalize``."""

from collections.abc import Callable, Iterator
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.controllers import get_latest_reading


def run_episode(env: VecEnv, seed: int, policy: Callable[[Any], Any]) -> Iterator[tuple[Any, float, dict[str, Any]]]:
    """
    Yield the observation, reward and info of each step.

    :param policy: Maps one reading to an action. It never receives a history.
    """
    base_env = env.unwrapped
    ((observation, _),) = base_env.env_method("reset", seed=seed, indices=0)
    done = False
    while not done:
        ((observation, reward, terminated, truncated, info),) = base_env.env_method(
            "step", policy(get_latest_reading(observation, base_env.observation_space)), indices=0
        )
        done = terminated or truncated
        yield observation, float(reward), info
