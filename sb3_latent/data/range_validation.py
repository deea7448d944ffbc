"""Detection of observations whose units or channel order differ from those of an encoder's training data."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
import torch as th

from sb3_latent.data.outliers import compute_inlier_bounds
from sb3_latent.data.state_dataset import to_ranges
from sb3_latent.encoder import Encoder, Range
from sb3_latent.networks import compute_estimates
from sb3_latent.space_utils import Subspaces, flatten_batch, get_declared_bounds, get_vector_subspaces
from sb3_latent.window import find_history

_MIN_RELATIVE_GAP = 3  # two ranges are distant if their gap exceeds this many widths of the wider one
_DISTANT_MAGNITUDE_RATIO = 8  # indicates different units if the ranges are distant and both exclude zero
_MAGNITUDE_RATIO = 100  # indicates different units in the other cases
_CELSIUS_TO_KELVIN = 273.15
_BOUNDS_MARGIN = 0.25  # a fraction of the declared range, since noise and rounding can exceed the bounds
_MAX_OUT_OF_BOUNDS_FRACTION = 0.2
_MAX_RELATIVE_FORECAST_ERROR = 6  # the ratio to the persistence forecast's error
_MIN_FORECAST_COUNT = 12
_NEGLIGIBLE_ERRORS = (3e-4, 0.05)  # as fractions of the scale of a channel's level, and of its rate
_MAX_KALMAN_GAIN = 0.999  # above this, a level is the raw reading, and implies no forecast
_MISMATCH_HINT = (
    "Likely causes are different units (such as °C and K, or bar and Pa), a different column order, or normalized "
    "values. Pretrain on values in the environment's units and order."
)


def check_log(states: np.ndarray, columns: Sequence[str] | None, env: gym.Env, source_name: str) -> None:
    """Raise ``ValueError`` if ``states`` is inconsistent with the declared bounds of ``env`` or with one ``reset``."""
    history = find_history(env.observation_space)
    subspaces = history[1].parts if history else get_vector_subspaces(env.observation_space)
    low, high = get_declared_bounds(subspaces)
    if states.shape[1] != len(low):
        raise ValueError(
            f"{source_name} has {states.shape[1]} channels{f' {columns}' if columns else ''}, expected {len(low)}. "
            "Select the columns that match the observation, in its order."
        )
    names = columns or [f"channel {index}" for index in range(len(low))]
    ranges = to_ranges(compute_inlier_bounds(states))
    margin = _BOUNDS_MARGIN * np.nan_to_num(high - low, posinf=0) + 1e-6
    outside_fractions = ((states < low - margin) | (states > high + margin)).mean(axis=0) * (high > low)
    if outside_fractions[index := int(outside_fractions.argmax())] > _MAX_OUT_OF_BOUNDS_FRACTION:
        raise ValueError(
            f"{source_name}: {names[index]} lies outside the space's bounds, {low[index]:.4g} to {high[index]:.4g}, in "
            f"{outside_fractions[index]:.0%} of the rows, expected at most {_MAX_OUT_OF_BOUNDS_FRACTION:.0%}. "
            f"{_MISMATCH_HINT}"
        )
    observation = env.reset(seed=0)[0]
    input_subspaces: Subspaces = {history[0]: history[1]} if history else subspaces
    batch = {key: [observation[key]] for key in input_subspaces} if isinstance(observation, dict) else [observation]
    flat_batch = flatten_batch(batch, input_subspaces)
    readings = history[1].window.newest_reading(flat_batch) if history else flat_batch
    _check_ranges_match(ranges, names, readings, f"{source_name} does not match the environment's first reading")


def check_range(encoder: Encoder, readings: np.ndarray, source_name: str, hint: str = "") -> None:
    """Raise ``ValueError`` if ``readings`` is inconsistent with ``encoder.fitted_range``."""
    if encoder.fitted_range is not None:
        names = list(map(encoder.get_channel_name, range(len(encoder.fitted_range))))
        _check_ranges_match(encoder.fitted_range, names, readings, f"The encoder does not match {source_name}", hint)


def check_predictions(
    encoder: Encoder, histories: np.ndarray, episode_starts: np.ndarray, source_name: str, hint: str = ""
) -> None:
    """
    Raise ``ValueError`` if an observer's one-step forecasts are far worse than repeating the latest reading.

    The errors are differenced in time. That removes the slowly varying error of a load or of another operating point,
    and keeps the error of a wrong action gain. Histories with an outlier are excluded. An encoder that is not a fitted
    observer passes.

    :param histories: Consecutive histories in physical units, with shape ``(steps, envs, input_dim)``.
    :param episode_starts: Shape ``(steps, envs)``. True where a history is the first of its episode.
    :param source_name: Identifies ``histories`` in the error message.
    :param hint: Appended to the error message.
    """
    if (window := encoder.window) is None or encoder.fitted_range is None:
        return
    readings = window.newest_reading(histories).astype(float)
    low, high = compute_inlier_bounds(readings.swapaxes(0, 1).reshape(-1, window.readings))
    past_readings = histories.reshape(*histories.shape[:2], window.length, -1)[..., : window.readings]
    is_excluded = episode_starts.astype(bool) | ((past_readings < low) | (past_readings > high)).any(axis=(2, 3))
    is_valid = ~(is_excluded[1:-1] | is_excluded[2:])
    if is_valid.sum() < _MIN_FORECAST_COUNT:
        return
    forecast_error, persistence_error = (
        np.median(np.abs(np.diff(errors, axis=0))[is_valid], axis=0)
        for errors in (_compute_forecast_errors(encoder, histories[1:]), np.diff(readings, axis=0))
    )
    # A smooth, noiseless channel has almost no persistence error, and a saturated one has none.
    negligible_error = np.dot(_NEGLIGIBLE_ERRORS, encoder.weights["to_units"][1].numpy().reshape(4, -1)[:2])
    max_error = np.maximum(_MAX_RELATIVE_FORECAST_ERROR * persistence_error, negligible_error)
    is_mismatched = (forecast_error > max_error) & (persistence_error > 0)
    if is_mismatched.any():
        details = "; ".join(
            f"its forecast error for {encoder.get_channel_name(index)} is "
            f"{forecast_error[index] / persistence_error[index]:.0f} times that of holding the last reading"
            for index in np.flatnonzero(is_mismatched)[:3]
        )
        raise ValueError(
            f"The observer does not match {source_name}: {details}. The likely cause is a log with other units, in its "
            "readings (such as degrees for radians) or in its actions (such as 0 to 1 for 0 to 100), or with another "
            f"time step. Pretrain on a log in the environment's units and time step.{hint}"
        )


def _compute_forecast_errors(encoder: Encoder, histories: np.ndarray) -> np.ndarray:
    """
    Return each latest reading minus the observer's forecast of it, or 0 for a channel that is not filtered.

    A level is ``forecast + gain * (reading - forecast)``. Unlike the rate, this forecast includes the action's effect.
    """
    window = encoder.window
    assert window is not None
    weights = {name: tensor.double() for name, tensor in encoder.weights.items()}
    center, scale = weights["to_units"][:, : window.readings].numpy()

    def compute_levels(batch: np.ndarray) -> np.ndarray:
        return center + scale * compute_estimates(weights, th.from_numpy(batch)).numpy()[:, : window.readings]

    batch = histories.reshape(-1, window.size).astype(float)
    perturbed_batch = batch.copy()
    window.newest_reading(perturbed_batch)[:] += scale
    levels = compute_levels(batch)
    gains = (compute_levels(perturbed_batch) - levels) / scale
    errors = (window.newest_reading(batch) - levels) / np.where(gains < _MAX_KALMAN_GAIN, 1 - gains, np.inf)
    return errors.reshape(*histories.shape[:-1], -1)


def _check_ranges_match(
    ranges: Sequence[Range | None], names: Sequence[str], readings: np.ndarray, message_prefix: str, hint: str = ""
) -> None:
    """
    Raise ``ValueError`` if a channel of ``readings`` appears to have different units or a different index.

    Distance from the fitted range is not sufficient, since a plant may start at an operating point that is not in the
    log. A channel must also differ in magnitude, differ by the offset between °C and K, or overlap the fitted range
    of another distant channel.
    """
    fitted = np.array([channel_range or (np.nan, np.nan) for channel_range in ranges]).T
    fitted[:, fitted[0] == fitted[1]] = np.nan  # skip constant channels, such as a fixed setpoint
    observed = compute_inlier_bounds(readings)
    width = np.maximum(fitted[1] - fitted[0], observed[1] - observed[0])

    is_distant = _compute_gap(observed, fitted) > _MIN_RELATIVE_GAP * width
    excludes_zero = _excludes_zero(fitted) & _excludes_zero(observed)
    max_ratio = np.where(is_distant & excludes_zero, _DISTANT_MAGNITUDE_RATIO, _MAGNITUDE_RATIO)
    is_too_large = np.median(np.abs(readings), axis=0) > max_ratio * np.abs(fitted).max(axis=0)
    is_too_small = excludes_zero & (np.abs(fitted).min(axis=0) > max_ratio * np.abs(observed).max(axis=0))
    kelvin_gap = np.minimum(
        _compute_gap(observed - _CELSIUS_TO_KELVIN, fitted), _compute_gap(observed + _CELSIUS_TO_KELVIN, fitted)
    )
    has_kelvin_offset = is_distant & (kelvin_gap < width)
    is_permuted = np.zeros_like(is_distant)
    is_permuted[is_distant] = (_compute_gap(observed[:, is_distant, None], fitted[:, None, is_distant]) <= 0).any(
        axis=1
    )

    if (mismatched_channels := np.flatnonzero(is_too_large | is_too_small | has_kelvin_offset | is_permuted)).size:
        details = "; ".join(
            f"{names[index]} was fitted on {fitted[0, index]:.4g} to {fitted[1, index]:.4g} "
            f"and reads {observed[0, index]:.4g} to {observed[1, index]:.4g}"
            for index in mismatched_channels[:3]
        )
        raise ValueError(f"{message_prefix}: {details}. {_MISMATCH_HINT}{hint}")


def _compute_gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distance between two ``(low, high)`` intervals, which is negative if they overlap."""
    return np.maximum(first[0] - second[1], second[0] - first[1])


def _excludes_zero(bounds: np.ndarray) -> np.ndarray:
    """Return whether each ``(low, high)`` interval is more than 10% of its width away from zero."""
    return np.maximum(bounds[0], -bounds[1]) > 0.1 * (bounds[1] - bounds[0])
