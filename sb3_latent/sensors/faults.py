"""Sensor delay, quantization, bias and dropout for Gymnasium environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_latent.sensors.base import SensorWrapper, broadcast_to_subspaces, format_parameter_name
from sb3_latent.space_utils import broadcast_to_channels, get_subspaces, merge_subspaces

FaultParameter = ArrayLike | Mapping[str, ArrayLike]

_MAX_DELAY = 100_000


class _FaultySensor:
    def __init__(self, space: Any, faults: dict[str, Any], key: Any) -> None:
        delay, self.resolution, self.bias, self.dropout = (
            broadcast_to_channels(
                value, space.shape, format_parameter_name(name, key), -np.inf if name == "bias" else 0
            ).ravel()
            for name, value in faults.items()
        )
        if (delay % 1).any() or delay.max() > _MAX_DELAY:
            raise ValueError(
                f"{format_parameter_name('delay', key)} must be an integer number of steps from 0 to {_MAX_DELAY:,}, "
                f"got {faults['delay']!r}."
            )
        if self.dropout.max() > 1:
            raise ValueError(
                f"{format_parameter_name('dropout', key)} must be a probability from 0 to 1, got {faults['dropout']!r}."
            )
        self.delay, self.channel_indices = delay.astype(int), np.arange(delay.size)
        self.quantized_indices = np.flatnonzero(self.resolution)
        self.has_delay, self.has_bias, self.has_dropout = delay.any(), self.bias.any(), self.dropout.any()
        self.ring_buffer = np.empty((self.delay.max() + 1, delay.size))
        low, high = (
            self.apply_bias_and_quantization(bound.astype(float).ravel()).reshape(space.shape)
            for bound in (space.low, space.high)
        )
        with np.errstate(over="ignore"):
            self.space = spaces.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype)
        self.reseed(None)
        self.step_count = 0

    def reseed(self, seed: np.random.SeedSequence | None) -> None:
        self.generator = np.random.default_rng(seed)

    def apply_bias_and_quantization(self, values: np.ndarray) -> np.ndarray:
        """Add ``bias`` to ``values`` and round them to multiples of ``resolution``, in place."""
        if self.has_bias:
            values += self.bias
        if self.quantized_indices.size:
            resolution = self.resolution[self.quantized_indices]
            values[self.quantized_indices] = np.rint(values[self.quantized_indices] / resolution) * resolution
        return values

    def read(self, value: np.ndarray) -> np.ndarray:
        reading = self.apply_bias_and_quantization(np.array(value, dtype=float).ravel())
        if self.has_delay:
            self.ring_buffer[self.step_count % len(self.ring_buffer) if self.step_count else slice(None)] = reading
            reading = self.ring_buffer[(self.step_count - self.delay) % len(self.ring_buffer), self.channel_indices]
        if self.has_dropout and self.step_count:
            reading = np.where(self.generator.random(len(reading)) < self.dropout, self.last_reading, reading)
        self.last_reading: np.ndarray = reading
        self.step_count += 1
        return reading.astype(self.space.dtype).reshape(self.space.shape)


class SensorFaultWrapper(SensorWrapper, gym.utils.RecordConstructorArgs):
    """
    Apply bias, quantization, delay and dropout to the readings, in that order.

    Each fault is one number, one for each channel, or a mapping from Dict keys to either. One number on a Dict
    applies to each Box of floats in it. Dropout has its own generator, seeded by ``reset(seed=...)``.

    >>> env = SensorFaultWrapper(gym.make("CartPole-v1"), delay=1)
    >>> bool((env.reset(seed=0)[0] == env.step(0)[0]).all())
    True

    :param env: An environment whose observation is a Box of floats, or a Dict with some.
    :param delay: The delay in steps. During an episode's first ``delay`` steps, its first reading is repeated.
    :param resolution: Readings are rounded to a multiple of this value. 0 disables quantization.
    :param bias: Added to each reading. The bounds of the observation space are shifted by the same amount.
    :param dropout: The probability that a reading is replaced by the previous one. An episode's first reading
        is never dropped.
    """

    def __init__(
        self,
        env: gym.Env,
        delay: FaultParameter = 0,
        resolution: FaultParameter = 0.0,
        bias: FaultParameter = 0.0,
        dropout: FaultParameter = 0.0,
    ) -> None:
        faults = dict(delay=delay, resolution=resolution, bias=bias, dropout=dropout)
        gym.utils.RecordConstructorArgs.__init__(self, **faults)  # type: ignore[arg-type]
        subspaces = get_subspaces(env.observation_space)
        faults_by_key = {
            name: broadcast_to_subspaces(value, env.observation_space, name) for name, value in faults.items()
        }
        self._faulty_sensors = {
            key: _FaultySensor(
                subspaces[key], {name: values.get(key, 0) for name, values in faults_by_key.items()}, key
            )
            for key in subspaces
            if any(key in values for values in faults_by_key.values())
        }
        SensorWrapper.__init__(self, env, self._faulty_sensors)
        self.observation_space = merge_subspaces(
            {**subspaces, **{key: sensor.space for key, sensor in self._faulty_sensors.items()}}
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        for sensor in self._faulty_sensors.values():
            sensor.step_count = 0
        return super().reset(seed=seed, options=options)
