"""
Initial weights of the arctangent encoders: the input channels and the gain of each hidden unit.

Gains apply to channels that are scaled to [-1, 1]. A fine unit has a high gain and saturates near the center of the
range. A coarse unit has a low gain and covers the whole range.
"""

import numpy as np

from sb3_latent.data.state_dataset import PLAUSIBLE_BOUND, STANDARD_HALF_RANGE, StateDataset
from sb3_latent.pretraining.fourier_features import FOURIER_FEATURE_COUNT, sample_fourier_weights

_MAX_AMPLIFIED_NOISE_STD = 0.25  # upper bound on gain * noise_std

# The "multiscale" and "gentle" recipes
FINEST_GAIN = 14.0  # on LunarLander, a higher gain helps PPO and hurts DQN
COARSEST_GAIN = 2.2
MAX_UNIT_COUNT = 52  # bounds the cost of a step on spaces with hundreds of channels
GENTLE_AMPLITUDE = 0.3
_UNITS_PER_CHANNEL = 3

# The "smooth" recipe
_SMOOTH_COARSE_GAIN, _SMOOTH_COARSE_AMPLITUDE = 0.6, 5.0  # nearly linear, so the frequency is even across the range
_SMOOTH_FINE_GAIN, _SMOOTH_FINE_AMPLITUDE = 9.0, 0.6  # a higher gain slows learning on channels of unit scale
_SMOOTH_FREQUENCY, _SMOOTH_FOURIER_AMPLITUDE = 4.0, 0.7  # higher frequencies let the agent overfit its replay buffer
_SMOOTH_INPUTS_PER_FEATURE = 4
_SMOOTH_MAX_UNIT_COUNT = 32  # the width of the agent's first layer dominates the extra cost of a step
_SMOOTH_RANGE_MARGIN = 2  # recorded states cover only a part of the true range


def assign_units_round_robin(channel_count: int, unit_count: int) -> tuple[np.ndarray, ...]:
    """
    Assign hidden units to channels. If ``unit_count < channel_count``, several channels share a unit.

    :return: For each assignment: the channel index, the unit index, the unit's rank among the units of that channel,
        and the number of units of that channel.
    """
    assignment = np.arange(max(unit_count, channel_count))
    channel = assignment % channel_count
    return channel, assignment % unit_count, assignment // channel_count, np.bincount(channel)[channel]


def get_multiscale_latent_dim(channel_count: int) -> int:
    """Return the default ``latent_dim`` of the ``"multiscale"`` recipe."""
    return 2 * min(_UNITS_PER_CHANNEL * channel_count, MAX_UNIT_COUNT) + FOURIER_FEATURE_COUNT


def get_multiscale_unit_count(channel_count: int, latent_dim: int) -> int:
    """Return the number of hidden units. Each yields two latents, and the other latents are Fourier features."""
    return max((latent_dim - FOURIER_FEATURE_COUNT) // 2, min(_UNITS_PER_CHANNEL * channel_count, latent_dim // 3))


def initialize_multiscale_units(
    dataset: StateDataset, scale: np.ndarray, noise_std: np.ndarray, unit_count: int
) -> tuple[np.ndarray, ...]:
    """
    Initialize hidden units whose input is ``(state - center) / scale``. The gains of a channel are log-spaced.

    :param noise_std: The sensor noise of each channel, divided by ``scale``.
    :return: The weight, the bias, and the indices of the coarse units.
    """
    channel_count = len(scale)
    channel, unit, rank, rank_count = assign_units_round_robin(channel_count, unit_count)

    # Declared bounds can be loose or wrong. So wide bounds do not lower the gain of the finest unit,
    # and the last unit of each channel receives the unscaled value.
    max_gain = FINEST_GAIN * (np.maximum(scale / STANDARD_HALF_RANGE, 1) if dataset.declared else 1)
    is_unscaled = dataset.declared & (rank == rank_count - 1)
    scaled_count = rank_count - dataset.declared

    max_gain = np.clip(_MAX_AMPLIFIED_NOISE_STD / np.maximum(noise_std, 1e-12), COARSEST_GAIN, max_gain)[channel]
    gain = max_gain * (COARSEST_GAIN / max_gain) ** (rank / np.maximum(scaled_count - 1, 1))
    gain = np.where(is_unscaled, scale[channel], np.where(rank_count > 1, gain, COARSEST_GAIN))
    offset = np.where(is_unscaled, dataset.center[channel], 0)

    fan_in_scale = np.bincount(unit)[unit] ** -0.5
    weight = np.zeros((channel_count, unit_count))
    weight[channel, unit] = gain * fan_in_scale
    is_coarse = rank == np.where(scaled_count > 1, scaled_count, rank_count) - 1
    return weight, np.bincount(unit, offset * fan_in_scale), np.unique(unit[is_coarse])


def get_smooth_scaling(dataset: StateDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the center and half range of the interval that the units of the ``"smooth"`` recipe cover."""
    center, half_range = dataset.center, dataset.half_range
    if not dataset.declared:
        return center, half_range * (1 if dataset.training_states is None else _SMOOTH_RANGE_MARGIN)
    # Bounds around zero are usually loose. The bounds [0, 1] usually belong to a binary flag that is mostly 0.
    is_loose = (np.abs(center) < 1) & (half_range > STANDARD_HALF_RANGE) & (half_range <= PLAUSIBLE_BOUND)
    is_flag = (center == 0.5) & (half_range == 0.5)
    return np.where(is_loose | is_flag, 0, center), np.select([is_loose, is_flag], [STANDARD_HALF_RANGE, 1], half_range)


def get_smooth_latent_dim(channel_count: int) -> int:
    """Return the default ``latent_dim`` of the ``"smooth"`` recipe."""
    return min(2 * channel_count, _SMOOTH_MAX_UNIT_COUNT) + FOURIER_FEATURE_COUNT


def initialize_smooth_weights(noise_std: np.ndarray, latent_dim: int, seed: int) -> dict[str, np.ndarray]:
    """
    Initialize a coarse and a fine unit for each channel, and low-frequency Fourier features of the coarse units.

    :param noise_std: The sensor noise of each scaled channel.
    """
    channel_count = len(noise_std)
    unit_count = max(latent_dim - FOURIER_FEATURE_COUNT, min(2 * channel_count, latent_dim // 2), 1)
    channel, unit, rank, rank_count = assign_units_round_robin(channel_count, unit_count)

    max_gain = np.clip(_MAX_AMPLIFIED_NOISE_STD / np.maximum(noise_std, 1e-12), _SMOOTH_COARSE_GAIN, _SMOOTH_FINE_GAIN)
    gain = _SMOOTH_COARSE_GAIN * (max_gain[channel] / _SMOOTH_COARSE_GAIN) ** (rank / np.maximum(rank_count - 1, 1))
    weight = np.zeros((channel_count, unit_count))
    weight[channel, unit] = gain * np.bincount(unit)[unit] ** -0.5
    coarse_units = np.arange(min(channel_count, unit_count))
    fourier_weight, phase = sample_fourier_weights(
        unit_count, coarse_units, latent_dim - unit_count, seed, _SMOOTH_INPUTS_PER_FEATURE, _SMOOTH_FREQUENCY
    )
    return {
        "weight0": weight,
        "bias0": np.zeros(unit_count),
        "unit_amplitudes": np.where(
            np.arange(unit_count) < channel_count, _SMOOTH_COARSE_AMPLITUDE, _SMOOTH_FINE_AMPLITUDE
        ),
        "weight1": fourier_weight,
        "bias1": phase,
        "amplitude": np.full(len(phase), _SMOOTH_FOURIER_AMPLITUDE),
    }
