"""The chain of wrappers around an environment."""

from typing import Any, TypeVar

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper

WrapperT = TypeVar("WrapperT")


def get_wrapper_chain(env: Any) -> list[Any]:
    """Return the base ``VecEnv`` or Gymnasium environment of ``env``, followed by its wrappers, innermost first."""
    if isinstance(env, VecEnvWrapper):
        return [*get_wrapper_chain(env.venv), env]
    return [*get_wrapper_chain(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def find_wrapper(env: Any, wrapper_class: type[WrapperT]) -> WrapperT | None:
    """Return the outermost wrapper of ``env`` that is a ``wrapper_class``."""
    return next((layer for layer in reversed(get_wrapper_chain(env)) if isinstance(layer, wrapper_class)), None)


def is_closed(env: Any) -> bool:
    """Return whether ``env`` is or wraps a ``SubprocVecEnv`` whose workers have exited, so that any query raises."""
    base_env = get_wrapper_chain(env)[0]
    return isinstance(base_env, SubprocVecEnv) and base_env.closed
