"""
The ``"observer"`` recipe: a state estimate from a history of readings and actions.

Each channel has four estimates: its level, its rate, a forecast of its change over the next few steps, and its drift,
which is the difference of two exponential moving averages (EMAs). EMAs of the actions approximate unmeasured states,
and each declared setpoint adds its tracking error and EMAs of it. All are linear in the window, so they extrapolate
beyond the training data. The only nonlinearity is the unwrapping of angles that are observed as a cosine and a sine.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sb3_latent.data.state_dataset import STANDARD_HALF_RANGE, to_ranges
from sb3_latent.data.transitions import Transitions
from sb3_latent.encoder import Encoder
from sb3_latent.pretraining.observer.action_timing import check_action_timing
from sb3_latent.pretraining.observer.encoder_weights import build_encoder
from sb3_latent.pretraining.observer.excitation import check_excitation
from sb3_latent.pretraining.observer.kalman_filter import MAX_REGRESSORS, KalmanFilter, identify_filters
from sb3_latent.pretraining.observer.linear_maps import LinearMapBuilder, find_angle_pairs
from sb3_latent.pretraining.observer.noise_bound import compute_max_noise_std
from sb3_latent.pretraining.observer.ridge_regression import fit_ridge
from sb3_latent.pretraining.observer.window_dataset import WindowDataset
from sb3_latent.window import Window

OBSERVER = "observer"
REVISION = 2

_LEVEL_TARGET_STD = 0.3  # a trained policy reaches levels far outside those of random episodes
_DRIFT_EMA_FACTORS, _DRIFT_TARGET_STD = (0.5, 0.25), 0.5
_FORECAST_ACTION_EMA_FACTORS, _FORECAST_READING_EMA_FACTORS = (1, 0.5, 0.25, 0.12, 0.06), (0.25, 0.08)
_STARTUP_SPANS = (3, 6, 12)  # lengths of the shorter filters that exclude the padding at the start of an episode
_MIN_IDENTIFIABLE_ROWS = 12  # shorter episodes show only the start from rest, which is not representative
_MIN_RELATIVE_STD = 1e-3  # an estimate whose std is below this fraction of its channel's std is set to 0
_DEFAULT_RELATIVE_RATE = 0.2  # the change per step that is assumed without data, as a fraction of the channel's std


@dataclass(frozen=True)
class ObserverFit:
    """
    A fitted observer and its validation results, by channel and in the channels' units.

    :param noise_std: The estimated std of the measurement noise.
    :param prediction_rmse: The root mean square error of the one-step prediction on the validation split.
    :param persistence_rmse: The same error for the persistence forecast, which repeats the latest reading.
    :param is_unfiltered: True where the level is the latest reading, because the filtered level is less accurate or
        the episodes are too short to validate it.
    """

    encoder: Encoder
    windows: WindowDataset
    noise_std: np.ndarray
    prediction_rmse: np.ndarray
    persistence_rmse: np.ndarray
    is_unfiltered: np.ndarray


def fit_observer(
    windows: WindowDataset,
    transitions: Transitions,
    max_regressors: int | None = None,
    contraction: float | None = None,
) -> ObserverFit:
    """
    :param transitions: The transitions that ``windows`` was built from.
    :param max_regressors: The maximum number of regressors in each channel's filter. If 0, only the scaling is fitted.
    :param contraction: The ridge penalty of the forecasts. If None, it is selected on the validation split.
    """
    if not transitions.env_steps:  # the timing of rollouts is correct by construction
        check_action_timing(windows, transitions)
    check_excitation(windows)
    layout, is_trained, validation_mask = windows.layout, max_regressors != 0, windows.validation_mask
    length, reading_count, latest_readings = layout.length, layout.readings, windows.latest_readings
    angle_pairs = find_angle_pairs(latest_readings) if is_trained else []
    builder = LinearMapBuilder(layout, angle_pairs, latest_readings.mean(axis=0))
    inputs, series, exogenous_inputs = builder.build_regression_data(
        np.concatenate([windows.rows, windows.future_rows], axis=1)
    )

    # A fitted filter that is longer than every episode would extrapolate its model over a span that was not validated.
    max_row_count = int(windows.valid_row_counts.max())
    is_identifiable = max_row_count >= min(_MIN_IDENTIFIABLE_ROWS, length)
    max_span = max_row_count if is_trained and is_identifiable else length
    filters = [KalmanFilter.create_untrained(builder.exogenous_count)] * builder.channel_count
    if is_trained:
        filters = identify_filters(
            series[:, : length + 1],
            exogenous_inputs,
            windows.valid_row_counts,
            validation_mask,
            builder.compute_regressor_penalties(len(inputs)),
            max_regressors or MAX_REGRESSORS,
            is_identifiable,
        )
    level_maps, prediction_maps = _build_filter_maps(builder, filters, max_span)
    forecast_maps = np.zeros_like(level_maps)
    if is_trained:
        forecast_maps = _fit_forecast_maps(
            builder, windows, inputs, series[:, -1], level_maps, prediction_maps, contraction
        )
    estimate_maps = _stack_estimate_maps(builder, level_maps, prediction_maps, forecast_maps)

    # prediction_maps assume a zero action, so the effect of the actual next action is removed from the targets.
    action_coefficients = np.transpose([builder.get_next_action_coefficients(model) for model in filters])
    targets = series[:, length] - windows.future_rows[:, 0, reading_count:-1] @ action_coefficients
    errors, estimates, stage_corrections = inputs @ prediction_maps - targets, inputs @ estimate_maps, []
    spans = [span for span in _STARTUP_SPANS if is_trained and span < max_span]
    for span, next_span in pairwise([*spans, max_span]):
        min_rows = span if span > spans[0] else 1
        stage_indicator = builder.build_valid_rows_indicator(min_rows) - builder.build_valid_rows_indicator(next_span)
        in_stage = inputs @ stage_indicator > 0
        short_level_maps, short_prediction_maps = _build_filter_maps(builder, filters, span)
        short_errors = inputs[in_stage] @ short_prediction_maps - targets[in_stage]
        # If a plant starts at rest, the padding is accurate and the full-length filter has the lower error.
        use_short = np.abs(short_errors).sum(axis=0) < 0.9 * np.abs(errors[in_stage]).sum(axis=0)
        errors[in_stage] = np.where(use_short, short_errors, errors[in_stage])
        stage_maps = np.where(use_short, [short_level_maps, short_prediction_maps], [level_maps, prediction_maps])
        correction = _stack_estimate_maps(builder, stage_maps[0], stage_maps[1], forecast_maps) - estimate_maps
        stage_corrections.append((stage_indicator, correction))
        estimates[in_stage] += inputs[in_stage] @ correction

    stage_corrections.append(_build_load_correction(builder, filters, estimate_maps, max_span))

    noise_std = np.minimum([model.noise_std for model in filters[:reading_count]], compute_max_noise_std(windows))
    is_unfiltered = is_trained & (_find_inaccurate_levels(windows, estimates, noise_std) | (not is_identifiable))
    for channel in np.flatnonzero(is_unfiltered).tolist():
        estimate_maps[:, channel] = builder.build_reading_map(channel)
        for _, correction in stage_corrections:
            correction[:, channel] = 0

    scale = _compute_estimate_scales(builder, estimates, latest_readings.std(axis=0))
    prediction_rmse, persistence_rmse = (
        np.sqrt(np.square(residuals[validation_mask]).mean(axis=0))
        for residuals in (errors[:, :reading_count], series[:, length, :reading_count] - latest_readings)
    )
    is_varying = persistence_rmse > 0
    relative_errors = prediction_rmse[is_varying] / persistence_rmse[is_varying]
    error_scale = compute_error_scale(layout, latest_readings)
    encoder = replace(
        build_encoder(builder, estimate_maps, estimates.mean(axis=0), scale, error_scale, stage_corrections),
        validation_loss=float(np.square(relative_errors).mean()) if is_varying.any() else 0.0,
        columns=transitions.columns,
        env_steps=transitions.env_steps,
        fitted_range=to_ranges(windows.reading_bounds),
    )
    return ObserverFit(encoder, windows, noise_std, prediction_rmse, persistence_rmse, is_unfiltered)


def build_untrained_observer(layout: Window, center: np.ndarray, std: np.ndarray) -> Encoder:
    """Return an observer with a constant-velocity filter for each channel, scaled by the channel's center and std."""
    builder = LinearMapBuilder(layout, [], center)
    filters = [KalmanFilter.create_untrained(builder.exogenous_count)] * layout.readings
    level_maps, prediction_maps = _build_filter_maps(builder, filters, layout.length)
    # Level, rate, forecast (disabled) and drift
    relative_scales = [1, _DEFAULT_RELATIVE_RATE, np.inf, 2 * _DEFAULT_RELATIVE_RATE / _DRIFT_TARGET_STD]
    scale = np.outer(relative_scales, std).ravel()
    estimate_maps = _stack_estimate_maps(builder, level_maps, prediction_maps, np.zeros_like(level_maps))
    centers = np.pad(center, (0, 3 * layout.readings))
    return build_encoder(builder, estimate_maps, centers, scale, std[layout.measured_channels], [])


def compute_error_scale(layout: Window, readings: np.ndarray) -> np.ndarray:
    """Return the root mean square of each tracking error, or 1 where it is zero."""
    scale = np.sqrt(np.square(layout.compute_errors(readings)).mean(axis=0))
    return np.where(scale > 0, scale, 1)


def estimate_scale_from_bounds(bounds: np.ndarray, declared: bool) -> tuple[np.ndarray, np.ndarray]:
    """
    Return the center and std of each channel, or 0 and 1 where ``bounds`` is NaN.

    :param declared: The bounds are those of a space. These are often loose, so the std is capped at 1.
    """
    center, half_range = bounds.mean(axis=0), np.diff(bounds, axis=0)[0] / 2
    half_range = np.minimum(half_range, STANDARD_HALF_RANGE if declared else np.inf)
    return np.nan_to_num(center), np.nan_to_num(half_range / STANDARD_HALF_RANGE, nan=1)


def _build_filter_maps(builder: LinearMapBuilder, filters: list[KalmanFilter], span: int) -> np.ndarray:
    """Return shape ``(2, input_dim, channels)``: the maps to each channel's level and to its one-step prediction."""
    maps = [builder.build_filter_maps(channel, kalman_filter, span) for channel, kalman_filter in enumerate(filters)]
    return np.transpose(maps, (1, 2, 0))


def _build_load_correction(
    builder: LinearMapBuilder, filters: list[KalmanFilter], estimate_maps: np.ndarray, span: int
) -> tuple[np.ndarray, np.ndarray]:
    """
    Return the indicator of a window without padding, and the correction that removes the levels' steady-state error.

    The other estimates are not corrected, since estimating the load would multiply their noise.
    """
    correction = np.zeros_like(estimate_maps)
    for channel, kalman_filter in enumerate(filters[: builder.layout.readings]):
        if kalman_filter.coefficients.any():
            unbiased_map = builder.build_unbiased_level_map(channel, kalman_filter, span)
            correction[:, channel] = unbiased_map - estimate_maps[:, channel]
    return builder.build_valid_rows_indicator(builder.layout.length), correction


def _find_inaccurate_levels(windows: WindowDataset, estimates: np.ndarray, noise_std: np.ndarray) -> np.ndarray:
    """
    Return whether each channel's level has a larger error than its reading on the validation split.

    The reading's error is ``noise_std``. So a level that differs from the reading by twice that has a larger one.
    """
    readings = windows.latest_readings
    differences = (estimates[:, : readings.shape[1]] - readings)[windows.validation_mask]
    tolerance = _MIN_RELATIVE_STD * readings.std(axis=0) + 1e-9 * np.abs(readings).max(axis=0)
    return np.sqrt(np.square(differences).mean(axis=0)) > 2 * noise_std + tolerance


def _fit_forecast_maps(
    builder: LinearMapBuilder,
    windows: WindowDataset,
    inputs: np.ndarray,
    future_readings: np.ndarray,
    level_maps: np.ndarray,
    prediction_maps: np.ndarray,
    contraction: float | None,
) -> np.ndarray:
    """Return the maps to each channel's change from its level to ``future_readings``, with future actions at zero."""
    forecast_maps, has_full_horizon = np.zeros_like(level_maps), windows.future_rows[:, -1, -1] > 0
    inputs, validation_mask = inputs[has_full_horizon], windows.validation_mask[has_full_horizon]
    if not 0 < validation_mask.sum() < len(inputs):
        return forecast_maps
    action_ema_maps = builder.build_action_ema_maps(_FORECAST_ACTION_EMA_FACTORS)
    future_actions = windows.future_rows[has_full_horizon, :, builder.layout.readings : -1].reshape(len(inputs), -1)
    for channel, (level_map, prediction_map) in enumerate(zip(level_maps.T, prediction_maps.T, strict=True)):
        lag_maps = (builder.build_ema_map(channel, factor) - level_map for factor in _FORECAST_READING_EMA_FACTORS)
        basis = np.column_stack([prediction_map - level_map, *lag_maps, action_ema_maps])
        targets = future_readings[has_full_horizon, channel] - inputs @ level_map
        coefficients = fit_ridge(np.c_[inputs @ basis, future_actions], targets, validation_mask, contraction)
        forecast_maps[:, channel] = basis @ coefficients[: basis.shape[1]]
    return forecast_maps


def _stack_estimate_maps(
    builder: LinearMapBuilder, level_maps: np.ndarray, prediction_maps: np.ndarray, forecast_maps: np.ndarray
) -> np.ndarray:
    """
    Return the maps to the levels, rates, forecasts and drifts of the readings.

    The rate and the forecast of an angle replace the drifts of its cosine and sine.
    """
    reading_count, rate_maps = builder.layout.readings, prediction_maps - level_maps
    fast_ema_maps, slow_ema_maps = (
        np.transpose([builder.build_ema_map(channel, factor) for channel in range(reading_count)])
        for factor in _DRIFT_EMA_FACTORS
    )
    drift_maps = fast_ema_maps - slow_ema_maps
    for channel, pair in enumerate(builder.angle_pairs, reading_count):
        drift_maps[:, pair] = np.c_[rate_maps[:, channel], forecast_maps[:, channel]]
    return np.hstack([*(maps[:, :reading_count] for maps in (level_maps, rate_maps, forecast_maps)), drift_maps])


def _compute_estimate_scales(builder: LinearMapBuilder, estimates: np.ndarray, reading_std: np.ndarray) -> np.ndarray:
    """Return the divisor of each estimate. It is infinite for an estimate that is constant up to rounding errors."""
    magnitude = np.abs(builder.center)
    scales = estimates.std(axis=0).reshape(4, -1)  # level, rate, forecast and drift
    scales[scales <= _MIN_RELATIVE_STD * reading_std + 1e-9 * magnitude] = np.inf
    level_std = np.select([reading_std > 1e-9 * magnitude, magnitude > 0], [reading_std, 0.01 * magnitude], 1)
    scales[0] = level_std / _LEVEL_TARGET_STD
    scales[3, np.setdiff1d(np.arange(len(magnitude)), builder.angle_pairs)] /= _DRIFT_TARGET_STD
    return scales.ravel()
