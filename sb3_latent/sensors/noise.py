"""Gaussian sensor noise for Gymnasium environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_latent.sensors.base import SensorWrapper, broadcast_to_subspaces, format_parameter_name
from sb3_latent.space_utils import broadcast_to_channels, get_subspaces

_NOISE_BUFFER_SIZE = 4096  # in values: one large call to the generator is much faster than many small ones


class _NoisySensor:
    def __init__(self, space: Any, std: ArrayLike, clip: bool, name: str) -> None:
        self.space, self.clip = space, clip
        self.std = broadcast_to_channels(std, space.shape, name)
        self.reseed(None)

    def reseed(self, seed: np.random.SeedSequence | None) -> None:
        self.generator = np.random.default_rng(seed)
        self.noise_buffer: list[np.ndarray] = []

    def read(self, value: np.ndarray) -> np.ndarray:
        space = self.space
        if not self.noise_buffer:
            sample_count = max(1, _NOISE_BUFFER_SIZE // self.std.size)
            noise = self.generator.standard_normal((sample_count, *space.shape)) * self.std
            self.noise_buffer = list(noise.astype(space.dtype))
        noisy_value = np.add(value, self.noise_buffer.pop(), dtype=space.dtype)
        if self.clip:  # a reading that is out of bounds without noise is not clipped
            is_in_bounds = (value >= space.low) & (value <= space.high)
            noisy_value = np.where(
                is_in_bounds, np.minimum(np.maximum(noisy_value, space.low), space.high), noisy_value
            )
        return np.asarray(noisy_value)


class GaussianNoiseWrapper(SensorWrapper, gym.utils.RecordConstructorArgs):
    """
    Add zero-mean Gaussian noise to each observation. The space and the dtype are unchanged.

    The noise has its own generator, seeded by ``reset(seed=...)``, so the environment's random stream is unaffected.

    >>> env = GaussianNoiseWrapper(gym.make("CartPole-v1"), std=0.01)
    >>> bool((env.reset(seed=0)[0] == env.reset(seed=0)[0]).all())
    True

    :param env: An environment whose observation is a Box of floats, or a Dict with some.
    :param std: One number, one for each channel, or a mapping from Dict keys to either.
        One number on a Dict applies to each Box of floats in it.
    :param clip: Clip noisy readings to the bounds of the observation space. A reading that is
        out of bounds without noise is never clipped.
    """

    def __init__(self, env: gym.Env, std: ArrayLike | Mapping[str, ArrayLike] = 0.01, clip: bool = True) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, std=std, clip=clip)
        subspaces, std_by_key = (
            get_subspaces(env.observation_space),
            broadcast_to_subspaces(std, env.observation_space, "std"),
        )
        sensors = {
            key: _NoisySensor(subspaces[key], std_by_key[key], clip, format_parameter_name("std", key))
            for key in std_by_key
        }
        SensorWrapper.__init__(self, env, sensors)
