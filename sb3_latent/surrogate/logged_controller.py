"""
Identification of the controller that recorded a log, as a multivariable PID with feedforward.

A dither makes the recorded performance worse than the controller's own. So a policy is also compared with this model,
which runs without the dither.
"""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_latent.surrogate.dataset import PlantDataset

_DITHER_CORRELATIONS = (0.0, 0.5, 0.75, 0.9, 1.0)
_MAX_STEPS = 10_000
_REWEIGHTING_COUNT = 20
_MAX_LOOKAHEAD, _MEDIAN_LENGTH = 200, 11
_SATURATION_LEVEL = 0.999
_MAX_LINEAR_LEVEL, _MIN_LINEAR_STEPS = 0.79, 100  # an action nearer a bound may be a saturated output plus a dither


def _compute_signals(dataset: PlantDataset, histories: np.ndarray) -> np.ndarray:
    """Return the latest reading, with errors for the measured channels, and the two latest changes of each loop."""
    window = dataset.window
    rows = histories[:, -3:].astype(float)
    changes = np.diff(rows[..., window.measured_channels + window.setpoint_channels], axis=1)
    readings = rows[:, -1, : window.readings]
    readings[:, window.measured_channels] = window.compute_errors(readings)
    return np.hstack([readings, changes.reshape(len(rows), -1)])


@dataclass(frozen=True, eq=False)
class LoggedController:
    """
    The encoded action is ``signals @ gains`` plus an integral, which grows by ``errors @ integral_gains`` in each step.

    :param implied_integrals: For each step of the log, the integral that gives the recorded action with its dither.
    """

    dataset: PlantDataset
    gains: np.ndarray
    integral_gains: np.ndarray
    implied_integrals: np.ndarray

    def estimate_integrals(self, steps: np.ndarray) -> np.ndarray:
        """Return the integrals before ``steps``, each as the median over the next few unsaturated actions."""
        dataset, integrals = self.dataset, self.implied_integrals[steps]
        for index, step in enumerate(steps):
            rows = dataset.step_rows[step : step + _MAX_LOOKAHEAD]
            rows = rows[rows == rows[0] + np.arange(len(rows))]
            is_active = np.abs(dataset.encoded_actions[rows]) < _SATURATION_LEVEL
            increments = dataset.window.compute_errors(dataset.readings[rows]) @ self.integral_gains * is_active
            estimates = self.implied_integrals[step : step + len(rows)] - increments.cumsum(axis=0) + increments
            for action in np.flatnonzero(is_active.any(axis=0)):
                integrals[index, action] = np.median(estimates[is_active[:, action], action][:_MEDIAN_LENGTH])
        return integrals

    def compute_actions(self, histories: np.ndarray, integrals: np.ndarray) -> np.ndarray:
        """Return the encoded actions, and update ``integrals`` in place. A saturated action does not wind up."""
        increments = self.dataset.window.compute_errors(histories[:, -1]) @ self.integral_gains
        outputs = _compute_signals(self.dataset, histories) @ self.gains + integrals + increments
        integrals += increments * ((np.abs(outputs) < 1) | (increments * outputs < 0))
        return outputs.clip(-1, 1)


def identify_controller(dataset: PlantDataset) -> LoggedController | None:
    """Return None without a controller or setpoints, or if the actions are discrete."""
    window = dataset.window
    if not window.setpoints or not dataset.has_controller or not isinstance(dataset.action_space, spaces.Box):
        return None
    chunks = np.array_split(np.arange(len(dataset)), -(-len(dataset) // _MAX_STEPS))
    signals = np.vstack([_compute_signals(dataset, dataset.get_histories(steps)) for steps in chunks])
    errors, actions = signals[:, window.measured_channels], dataset.encoded_actions[dataset.step_rows].astype(float)
    episodes, ages = np.cumsum(dataset.step_ages == 0) - 1, dataset.step_ages
    gains, integral_gains, integrals = [], [], []
    for action in actions.T:
        is_active = np.abs(action) < _SATURATION_LEVEL
        increments = errors * is_active[:, None]
        error_sums = increments.cumsum(axis=0)
        error_sums -= (error_sums - increments)[np.arange(len(ages)) - ages]
        regressors = np.hstack([signals, error_sums])
        is_linear = np.abs(action) < _MAX_LINEAR_LEVEL
        is_linear = is_linear if is_linear.sum() > _MIN_LINEAR_STEPS else is_active
        steps = np.flatnonzero(is_linear & np.roll(is_linear, 1) & (ages > 0))[:_MAX_STEPS]
        steps = steps[steps < dataset.baseline_step_count]
        coefficients = _fit_under_dither(regressors, action, steps, episodes)
        gains.append(coefficients[: signals.shape[1]])
        integral_gains.append(coefficients[signals.shape[1] :])
        integrals.append(action - signals @ gains[-1] - errors @ integral_gains[-1])
    return LoggedController(dataset, np.transpose(gains), np.transpose(integral_gains), np.transpose(integrals))


def _fit_under_dither(
    regressors: np.ndarray, action: np.ndarray, steps: np.ndarray, episodes: np.ndarray
) -> np.ndarray:
    """
    Return the coefficients of a robust regression on ``steps``.

    The plant feeds a correlated dither back into the regressors, which would bias a plain regression. So both sides are
    first filtered with each candidate correlation (Cochrane and Orcutt, 1949).
    """
    best_error, best_coefficients = np.inf, np.zeros(regressors.shape[1])
    table = np.column_stack([regressors, action])
    for correlation in _DITHER_CORRELATIONS if len(steps) > table.shape[1] else ():
        filtered = table[steps] - correlation * table[steps - 1]
        if correlation < 1:  # each episode has its own bias
            sums = np.zeros((episodes[-1] + 1, table.shape[1]))
            np.add.at(sums, episodes[steps], filtered)
            filtered -= sums[episodes[steps]] / np.bincount(episodes[steps])[episodes[steps], None]
        scale = filtered[:, :-1].std(axis=0)
        scale[scale <= 1e-9 * np.abs(regressors).max(axis=0)] = np.inf
        design, targets, weights = filtered[:, :-1] / scale, filtered[:, -1], np.ones(len(steps))
        for iteration in range(_REWEIGHTING_COUNT):
            weighted_design = design.T * weights / weights.sum()
            gram = weighted_design @ design + 1e-8 * np.eye(len(scale))
            coefficients = np.linalg.solve(gram, weighted_design @ targets)
            errors = np.abs(targets - design @ coefficients)
            # Least absolute deviations first, and then a Cauchy loss, which ignores the dither's jumps
            tolerance = 1e-4 * targets.std() + 1e-12
            is_cauchy = iteration >= _REWEIGHTING_COUNT // 2
            weights = 1 / (errors**2 + (np.median(errors) + tolerance) ** 2 if is_cauchy else errors + tolerance)
        if (error := np.sqrt(errors).mean()) < best_error:
            best_error, best_coefficients = error, coefficients / scale
    return best_coefficients
