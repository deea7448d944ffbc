"""Seeding of a ``VecEnv`` that may belong to a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


@contextmanager
def seed_if_unseeded(env: VecEnv, seed: int, force: bool = False) -> Iterator[None]:
    """
    Seed a ``DummyVecEnv`` that was never seeded or reset. Any other ``VecEnv`` keeps its random number generators.

    ``VecEnv.seed`` only stores seeds, which the next ``reset`` consumes. The seeds that were pending on entry are
    restored on exit, so that a model's first ``reset`` still applies them.

    :param force: Seed ``env`` in any case.
    """
    base_env: Any = env.unwrapped
    pending_seeds = list(base_env._seeds)
    is_unseeded = (
        isinstance(base_env, DummyVecEnv)
        and all(pending_seed is None for pending_seed in pending_seeds)
        and all(sub_env.unwrapped._np_random is None for sub_env in base_env.envs)
    )
    if force or is_unseeded:
        env.seed(seed)
    try:
        yield
    finally:
        base_env._seeds = pending_seeds
