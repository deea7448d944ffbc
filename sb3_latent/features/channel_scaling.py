"""
The scaling of channels that an encoder's default range does not resolve.

The rule: a channel is rescaled to its observed center and scale, unless those are of the size that its bounds suggest.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch as th

from sb3_latent.data.state_dataset import PLAUSIBLE_BOUND, STANDARD_HALF_RANGE
from sb3_latent.encoder import Encoder

_TAIL_FRACTION = 0.05  # of the readings at each end may be outliers
_RELIABLE_SAMPLE_COUNT = 16  # the std of fewer distinct values underestimates what the plant does later
_CONSTANT_RELATIVE_SCALE = 0.03  # the scale of a constant channel without bounds, as a fraction of its value
# Declared bounds widen a scale to this fraction of their half range. They may be loose, so the factor is limited.
_MIN_BOUNDS_FRACTION, _MAX_WIDENING = 0.01, 4.0
_MIN_RESOLVED_FRACTION = 0.2  # of the scale that the bounds suggest
_MAX_RAW_MAGNITUDE = 10.0  # larger values saturate the first layer of a policy
_RESCALED_RAW_MAGNITUDES = (0.002, 3.0)  # the agent's copy of a rescaled channel stays raw between these
_LATENT_MARGIN = 2.0  # the first steps cover a part of the range that a trained policy visits
_DEVIATION_MARGIN, _MIN_DEVIATION_SCALE = 1.5, 1 / 60  # stronger magnification slows learning
_ERROR_GAINS = (3.0, 12.0)  # per scale, for the tracking error in a measurement's unit and in its setpoint's


@dataclass(frozen=True)
class ChannelScaling:
    """
    The transform of the observation that the agent receives, by channel.

    The result is ``(value - center) / scale`` up to ``limit``, and grows logarithmically beyond it.
    """

    center: tuple[float, ...]
    scale: tuple[float, ...]
    limit: tuple[float, ...]

    def to_tensor(self) -> th.Tensor:
        """Return the parameters of ``apply_scaling``."""
        center, scale, limit = np.array([self.center, self.scale, self.limit])
        return th.from_numpy(np.array([center, scale, -limit, limit], np.float32))

    def to_record(self) -> dict[str, list[float]]:
        return {"centre": list(self.center), "scale": list(self.scale), "limit": list(self.limit)}

    @staticmethod
    def from_record(record: dict[str, list[float]]) -> "ChannelScaling":
        limit = record.get("limit", [np.inf] * len(record["scale"]))  # format version 2 is linear
        return ChannelScaling(tuple(record["centre"]), tuple(record["scale"]), tuple(limit))


def apply_scaling(states: th.Tensor, parameters: th.Tensor) -> th.Tensor:
    center, scale, lower_limit, upper_limit = parameters.unbind()
    standardized = (states - center) / scale
    clamped = standardized.clamp(lower_limit, upper_limit)
    return clamped.add((standardized - clamped).asinh(), alpha=0.5)


@dataclass(frozen=True)
class ChannelRanges:
    """
    The observed range of each channel.

    :param is_rescaled: The latent uses ``center`` and ``scale`` in place of the range that the bounds suggest.
    :param is_standardized: The agent's copy of the channel uses them too.
    :param is_setpoint: The channel is piecewise constant.
    :param partner: The setpoint of a measurement, the measurement of a setpoint, or -1.
    """

    center: np.ndarray
    scale: np.ndarray
    is_rescaled: np.ndarray
    is_standardized: np.ndarray
    is_setpoint: np.ndarray
    partner: np.ndarray

    def to_scaling(self, channel_indices: np.ndarray) -> ChannelScaling:
        """:param channel_indices: The channel of each input. The index after the last channel leaves an input raw."""
        is_standardized = np.append(self.is_standardized, False)
        standardizing = np.pad(
            [self.center, self.scale, np.full_like(self.scale, STANDARD_HALF_RANGE)], ((0, 0), (0, 1))
        )
        parameters = np.where(is_standardized, standardizing, [[0.0], [1.0], [_MAX_RAW_MAGNITUDE]])
        return ChannelScaling(*map(tuple, parameters[:, channel_indices].tolist()))


def estimate_ranges(readings: np.ndarray, bounds: np.ndarray) -> ChannelRanges | None:
    """
    Return None if no channel needs rescaling.

    :param readings: ``(rows, channels)``. Rows that are not finite are ignored.
    :param bounds: The declared ``(low, high)`` by channel, with NaN for unknown bounds.
    """
    readings = np.sort(readings[np.isfinite(readings).all(axis=1)].astype(float), axis=0)
    if not (row_count := len(readings)):
        return None
    readings = np.sort(_replace_outliers(readings), axis=0)
    distinct_count = 1 + np.count_nonzero(np.diff(readings, axis=0), axis=0)
    center, std = readings.mean(axis=0), readings.std(axis=0)
    magnitude = np.hypot(center, std)

    default_center = np.nan_to_num(bounds.mean(axis=0))
    half_range = np.nan_to_num(np.diff(bounds, axis=0)[0] / 2, nan=STANDARD_HALF_RANGE)
    is_outside = np.hypot(center - default_center, std) > 3 * half_range
    is_bounded = ~np.isnan(bounds[0]) & ~is_outside

    scale = np.minimum(std * (1 + (_RELIABLE_SAMPLE_COUNT / distinct_count) ** 2), np.maximum(magnitude, 1))
    min_scale = np.minimum(_MIN_BOUNDS_FRACTION * half_range, _MAX_WIDENING * scale)
    scale = np.where(is_bounded, scale.clip(min_scale, half_range), scale)
    constant_scale = np.where(is_bounded, half_range / 2, np.maximum(_CONSTANT_RELATIVE_SCALE * magnitude, 1))
    is_constant = distinct_count <= 2  # a setpoint with one step, or a flag, shows no more of its range
    scale = np.where(is_constant, np.maximum(constant_scale, std), scale)

    # Bounds of ordinary size are taken as the range that a trained policy will visit if they are tight around zero,
    # or if the channel is centered on zero, as a flag or a deviation is.
    is_tight = (bounds[0] < 0) & (bounds[1] > 0) & (half_range <= STANDARD_HALF_RANGE)
    is_centered = (np.abs(center) < 5 * scale) | (row_count < 2 * _RELIABLE_SAMPLE_COUNT)
    is_trusted = is_bounded & (np.abs(bounds).max(axis=0) <= PLAUSIBLE_BOUND) & (is_tight | is_centered)
    default_scale = np.hypot(half_range / STANDARD_HALF_RANGE, np.where(is_bounded, 0, center))
    is_unresolved = ~is_trusted & (scale < _MIN_RESOLVED_FRACTION * default_scale)
    is_rescaled = is_unresolved | is_outside | (magnitude > _MAX_RAW_MAGNITUDE)
    if not is_rescaled.any():
        return None

    # A small channel with both signs is a deviation from zero. It says too little about its range to be paired.
    is_deviation = (readings[0] < 0) & (readings[-1] > 0) & (magnitude == magnitude.clip(*_RESCALED_RAW_MAGNITUDES))
    center = np.where(is_deviation, 0, center)
    deviation_scale = np.maximum(_DEVIATION_MARGIN * np.maximum(magnitude, scale), _MIN_DEVIATION_SCALE)
    scale = np.where(is_deviation, deviation_scale, scale)

    is_setpoint = distinct_count <= max(1, row_count // 4)
    partner = _pair_setpoints(center, scale, bounds, is_setpoint, is_rescaled & ~is_setpoint & ~is_deviation)
    is_shared = is_setpoint & (partner >= 0)
    center, scale, magnitude = (np.where(is_shared, values[partner], values) for values in (center, scale, magnitude))
    center = np.where(is_bounded & is_constant & ~is_shared, default_center, center)
    is_rescaled |= is_shared
    is_standardized = is_rescaled & (magnitude != magnitude.clip(*_RESCALED_RAW_MAGNITUDES))
    return ChannelRanges(center, scale, is_rescaled, is_standardized, is_setpoint, partner)


def _replace_outliers(sorted_readings: np.ndarray) -> np.ndarray:
    """Replace values outside Tukey-style fences with the median."""
    row_count = len(sorted_readings)
    tail_count = min(int(np.ceil(_TAIL_FRACTION * row_count)), (row_count - 1) // 2)
    low, median, high = sorted_readings[[tail_count, row_count // 2, -1 - tail_count]]
    margin = 2 * (high - low)
    if row_count < _RELIABLE_SAMPLE_COUNT:
        margin += np.maximum(np.abs(median), 1) / 2
    return np.where((sorted_readings < low - margin) | (sorted_readings > high + margin), median, sorted_readings)


def _pair_setpoints(
    center: np.ndarray, scale: np.ndarray, bounds: np.ndarray, is_setpoint: np.ndarray, is_measurement: np.ndarray
) -> np.ndarray:
    """Return each channel's nearest partner among the setpoints or measurements that share its range, or -1."""
    partner = np.full(len(center), -1)
    setpoints, measurements = np.flatnonzero(is_setpoint), np.flatnonzero(is_measurement)
    if len(setpoints) and len(measurements):
        # A range that reaches towards zero is shared by unrelated channels too, so it has the lower tolerance.
        offset = np.abs(center)
        tolerance = np.where(offset > 3 * scale, 4 * scale + 0.1 * offset, np.maximum(0.8 * offset, 1e-12))
        distance = np.abs(center[setpoints, None] - center[measurements]) / tolerance[measurements]
        has_equal_bounds = (bounds[:, setpoints, None] == bounds[:, None, measurements]).all(axis=0)
        distance[(distance > 1) & ~has_equal_bounds] = np.inf
        for axis, channels, candidates in ((1, setpoints, measurements), (0, measurements, setpoints)):
            partner[channels] = np.where(np.isfinite(distance.min(axis)), candidates[distance.argmin(axis)], -1)
    return partner


def rescale_encoder(
    encoder: Encoder, default_range: tuple[np.ndarray, np.ndarray], ranges: ChannelRanges, min_scale: np.ndarray
) -> Encoder:
    """
    Move the units of an autoencoder from ``default_range`` to ``ranges``.

    The last unit of a measurement or a setpoint reads the difference from its partner.

    :param default_range: The center and the half range that the units of each input cover. An encoder of a frame stack
        has a second input for each channel, which is its rate.
    :param min_scale: The scale below which a channel's sensor noise would dominate its units.
    """
    repetitions = encoder.input_dim // len(ranges.scale)
    is_rescaled = np.tile(ranges.is_rescaled, repetitions)
    scale = np.tile(np.maximum(_LATENT_MARGIN * ranges.scale, min_scale), repetitions)
    center = np.pad(ranges.center, (0, encoder.input_dim - len(ranges.center)))
    default_center, half_range = default_range
    rescaled = encoder.with_input_transform(
        np.arange(encoder.input_dim),
        gain=np.where(is_rescaled, half_range / STANDARD_HALF_RANGE / scale, 1),
        center=np.where(is_rescaled, center, default_center),
        target=default_center,
    )
    weight, bias = rescaled.weights["weight0"].clone(), rescaled.weights["bias0"].clone()
    offset = rescaled.weights.get("offset", th.zeros(encoder.input_dim))
    for channel in np.flatnonzero(ranges.partner >= 0):
        partner, units = ranges.partner[channel], encoder.weights["weight0"][channel].nonzero()[:, 0]
        if len(units) > 1:
            gain = float(_ERROR_GAINS[int(ranges.is_setpoint[channel])] / scale[channel])
            weight[channel, units[-1]], weight[partner, units[-1]] = gain, -gain
            bias[units[-1]] = gain * (offset[channel] - offset[partner])
    return replace(rescaled, weights={**rescaled.weights, "weight0": weight, "bias0": bias})
