"""
Detection of a log in which each row's action was taken before its reading.

In such a log, the innovations of a row's action and of its reading are correlated, since the action caused the reading.
A controller that responds to the reading causes a correlation too. So a log is rejected only where a controller cannot
be the cause: its response to the predictable part of a reading would be comparable to that to the innovation.
"""

import numpy as np

from sb3_latent.data.transitions import Transitions
from sb3_latent.pretraining.observer.window_dataset import WindowDataset

ACTION_TIMING_HINT = (
    'If each row\'s action was taken before its reading, load the log with action_timing="before" '
    "(--action-timing before)."
)

_MAX_LAGS = 4
_MIN_WINDOWS_PER_REGRESSOR = 4
_MIN_EXPLAINED_FRACTION = 0.15  # of the variance of a reading's innovation, by the action's
_MIN_ACTION_INNOVATION = 0.05
_MIN_CORRELATION_T, _MIN_EFFECT_T, _MIN_OPEN_LOOP_EFFECT_T = 6.0, 4.0, -2.0  # t statistics
_MAX_RELATIVE_GAIN = 0.1  # the action's gain on the predictable part of a reading, over its gain on the innovation
_MIN_OPEN_LOOP_P_VALUE, _MIN_OPEN_LOOP_DOF = 0.01, 300  # with fewer degrees of freedom, the test misses controllers
_MIN_OPEN_LOOP_INNOVATION_FRACTION = 0.15  # below this, past actions could conceal a controller's inputs


def check_action_timing(windows: WindowDataset, transitions: Transitions) -> None:
    """Raise ``ValueError`` if a reading depends on the action that is recorded as taken after it."""
    layout = windows.layout
    rows = np.concatenate([windows.rows[:, -_MAX_LAGS:], windows.future_rows[:, :2]], axis=1)
    rows = rows[rows[:, -1, -1] > 0]
    lag_count = min(rows.shape[1] - 2, len(rows) // (_MIN_WINDOWS_PER_REGRESSOR * layout.row_width))
    if lag_count == 0:
        return
    rows = (rows - rows.mean(axis=(0, 1)))[:, -lag_count - 2 :] / (rows.std(axis=(0, 1)) + 1e-12)
    # Each reading is paired with the action that the log gives in the same row.
    readings, actions = rows[:, :-1, : layout.readings], rows[:, 1:, layout.readings : -1]
    past_readings, past_actions = readings[:, :-1], actions[:, :-1]
    # A schedule can change a setpoint, and with it the action, in the same step as a load on the plant.
    is_setpoint = (readings[:, -1] == readings[:, -2]).mean(axis=0) > 0.9
    constants = np.c_[rows[:, :-2, -1], readings[:, -1, is_setpoint], np.ones(len(rows))]
    reading_innovations = _compute_residuals(readings[:, -1], past_readings, past_actions, constants)
    action_innovations = _compute_residuals(actions[:, -1], past_readings, past_actions, constants)
    correlations = _normalize_columns(reading_innovations).T @ _normalize_columns(action_innovations)
    correlations[is_setpoint] = 0
    channel, component = np.unravel_index(np.abs(correlations).argmax(), correlations.shape)
    correlation, dof = correlations[channel, component], len(rows) - lag_count * layout.row_width - 1
    if correlation**2 < max(_MIN_EXPLAINED_FRACTION, _MIN_CORRELATION_T**2 / (dof + _MIN_CORRELATION_T**2)):
        return

    reading, reading_innovation = readings[:, -1, channel], reading_innovations[:, channel]
    action, action_innovation = actions[:, -1, component], action_innovations[:, component]
    if action_innovation.std() < _MIN_ACTION_INNOVATION * action.std():  # a smooth controller without a dither
        return
    predictable_part = _compute_residuals(reading - reading_innovation, past_actions, constants)
    relative_gain = _compute_slope(predictable_part, action) / _compute_slope(reading_innovation, action_innovation)
    if relative_gain > _MAX_RELATIVE_GAIN:
        return

    # Negative feedback gives the correlation the opposite sign to that of the action's effect on later readings.
    effect_t, single_channel_effect_t = (
        np.sign(correlation) * _compute_sum_t_statistic(reading, past_actions[..., component], regressors, constants)
        for regressors in (past_readings, past_readings[..., channel])
    )
    is_open_loop = min(effect_t, single_channel_effect_t) > _MIN_OPEN_LOOP_EFFECT_T and _is_independent_of_readings(
        action, action_innovation, _compute_residuals(action, past_actions, constants), past_readings[0].size, dof
    )
    if is_open_loop or effect_t > _MIN_EFFECT_T:
        name = transitions.columns[channel] if transitions.columns else f"channel {channel}"
        raise ValueError(
            f"The actions in transitions appear to precede their readings: a row's action explains "
            f"{correlation**2:.0%} of the unpredicted change of {name} in that same row, and no controller accounts "
            f"for it. Expected the action taken after each reading. {ACTION_TIMING_HINT}"
        )


def _is_independent_of_readings(
    action: np.ndarray, innovation: np.ndarray, residual_without_readings: np.ndarray, regressor_count: int, dof: int
) -> bool:
    """Return whether ``action`` is random, and an F test finds that past readings do not improve its prediction."""
    from scipy import stats  # importing the extractor must not load SciPy

    f_statistic = (residual_without_readings.var() / innovation.var() - 1) * dof / regressor_count
    return (
        dof >= _MIN_OPEN_LOOP_DOF
        and innovation.var() > _MIN_OPEN_LOOP_INNOVATION_FRACTION * action.var()
        and stats.f.sf(f_statistic, regressor_count, dof) > _MIN_OPEN_LOOP_P_VALUE
    )


def _stack_regressors(*blocks: np.ndarray) -> np.ndarray:
    return np.hstack([block.reshape(len(block), -1) for block in blocks])


def _compute_residuals(targets: np.ndarray, *regressors: np.ndarray) -> np.ndarray:
    design = _stack_regressors(*regressors)
    return targets - design @ np.linalg.lstsq(design, targets, rcond=1e-7)[0]


def _compute_sum_t_statistic(target: np.ndarray, summed: np.ndarray, *other_regressors: np.ndarray) -> float:
    """Return the t statistic of the sum of the least-squares coefficients of the columns of ``summed``."""
    weights = np.linalg.pinv(_stack_regressors(summed, *other_regressors), 1e-7)[: summed.shape[1]].sum(axis=0)
    residual_std = _compute_residuals(target, summed, *other_regressors).std()
    return weights @ target / (np.linalg.norm(weights) * residual_std + 1e-12)


def _compute_slope(regressor: np.ndarray, target: np.ndarray) -> float:
    return regressor @ target / (regressor @ regressor + 1e-12)


def _normalize_columns(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=0) + 1e-6)
