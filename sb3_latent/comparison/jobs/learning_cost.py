"""What a run's training steps cost on the plant."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_latent.sensors.fallback import find_fallback
from sb3_latent.wrapper_chain import find_wrapper, get_wrapper_chain


def summarize_learning_cost(
    episode_returns: list[float], total_reward: float, step_count: int, envs: list[gym.Env]
) -> dict[str, Any]:
    """:param episode_returns: Those of the complete episodes."""
    cost = {"learning_return": total_reward, "learning_steps": step_count}
    if episode_returns:
        cost["worst_episode_return"] = min(episode_returns)
    if fallbacks := [fallback for env in envs if (fallback := find_fallback(env))]:
        cost["unsafe_steps"] = sum(fallback.unsafe_step_count for fallback in fallbacks)
    return cost


def read_learning_cost(vec_env: VecEnv) -> dict[str, Any]:
    """Return the cost that the ``Monitor`` wrappers in a ``DummyVecEnv`` have recorded, or nothing without those."""
    base_env = get_wrapper_chain(vec_env)[0]
    envs = base_env.envs if isinstance(base_env, DummyVecEnv) else []
    monitors = [monitor for env in envs if (monitor := find_wrapper(env, Monitor))]
    if len(monitors) != vec_env.num_envs:
        return {}
    episode_returns = [float(value) for monitor in monitors for value in monitor.episode_returns]
    unfinished_rewards = [reward for monitor in monitors for reward in monitor.rewards]
    step_count = sum(sum(monitor.episode_lengths) for monitor in monitors) + len(unfinished_rewards)
    return summarize_learning_cost(episode_returns, float(sum(episode_returns + unfinished_rewards)), step_count, envs)
