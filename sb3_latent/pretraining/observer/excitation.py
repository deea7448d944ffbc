"""A check that the effect of the recorded actions on the plant can be identified."""

import numpy as np

from sb3_latent.pretraining.observer.action_timing import ACTION_TIMING_HINT
from sb3_latent.pretraining.observer.window_dataset import WindowDataset

_MAX_EXCITATION_LAGS = 8
_MIN_EXCITATION_RATIO = 0.05
_MIN_SETPOINT_CHANGES = 2
_MIN_RELATIVE_SETPOINT_STD = 0.25  # of the std of its measured channel


class UninformativeLogError(ValueError):
    """A log is valid, but does not show enough of the plant's response to its actions."""


def check_excitation(dataset: WindowDataset) -> None:
    """Raise ``ValueError`` if the readings determine the actions, and no changes of a setpoint excite the plant."""
    if _has_setpoint_excitation(dataset):
        return
    if (excitation_ratio := _compute_excitation_ratio(dataset)) < _MIN_EXCITATION_RATIO:
        raise UninformativeLogError(
            f"The actions in transitions are a linear function of the readings, as under a linear controller: "
            f"{excitation_ratio:.1%} of their variance is unexplained, expected at least {_MIN_EXCITATION_RATIO:.0%}. "
            "Their effect on the plant is not identifiable. Record again with a random dither of about 10% of the "
            "action range added to the controller's output, or with several setpoint changes that you declare with "
            f"SensorHistoryWrapper(env, setpoints=...). {ACTION_TIMING_HINT}"
        )


def _has_setpoint_excitation(dataset: WindowDataset) -> bool:
    """Return whether a setpoint changes repeatedly, within episodes or between them, by more than the noise."""
    layout, readings = dataset.layout, dataset.latest_readings
    setpoints, measured_std = readings[:, layout.setpoint_channels], readings[:, layout.measured_channels].std(axis=0)
    change_counts = np.count_nonzero(np.diff(setpoints, axis=0), axis=0)
    is_large = setpoints.std(axis=0) > _MIN_RELATIVE_SETPOINT_STD * measured_std
    return bool((is_large & (change_counts >= _MIN_SETPOINT_CHANGES)).any())


def _compute_excitation_ratio(dataset: WindowDataset) -> float:
    """
    Return the residual variance of the next action given past actions and readings, relative to that given past
    actions only. The result is the minimum over the action's components.
    """
    reading_count, window_count = dataset.layout.readings, len(dataset.rows)
    lag_count = int(np.clip(window_count // (5 * dataset.layout.row_width), 1, _MAX_EXCITATION_LAGS))
    recent_rows = dataset.rows[:, -lag_count:]
    next_actions = dataset.future_rows[:, 0, reading_count:-1]
    variances = []
    for predictors in (recent_rows[..., reading_count:], recent_rows):
        design = predictors.reshape(window_count, -1) - predictors.reshape(window_count, -1).mean(axis=0)
        design = np.c_[design / (design.std(axis=0) + 1e-12), np.ones(window_count)]
        if design.shape[1] > window_count / 2:
            return 1.0  # too few windows for this many regressors
        residuals = next_actions - design @ np.linalg.lstsq(design, next_actions, rcond=None)[0]
        variances.append(np.square(residuals).mean(axis=0))
    has_variance = variances[0] > 1e-12
    return float((variances[1][has_variance] / variances[0][has_variance]).min(initial=1))
