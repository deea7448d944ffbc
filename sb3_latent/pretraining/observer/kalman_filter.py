"""
Identification of a Kalman filter for each channel, in the form of fixed weights on a window.

A channel follows a local level model (order 1) or a local linear trend model (order 2), with process noise and
measurement noise. At each step, a linear combination of exogenous inputs (a constant, the readings and the recent
actions) is added to the level and to the slope. For a given ratio of process noise to measurement noise, the one-step
prediction is linear in the coefficients of those inputs. So they are estimated by least squares for each candidate
order and ratio, and the candidate with the highest penalized likelihood is selected.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

MAX_REGRESSORS = 8

# (order, process_noise_ratio)
_CANDIDATE_MODELS = [
    *((1, ratio) for ratio in (1, 0.3, 0.1, 0.03)),
    *((2, ratio) for ratio in (10, 2, 0.7, 0.25, 0.1, 0.03, 0.01, 0.003)),
]
_UNTRAINED_MODEL = (2, 0.1)
_STUDENT_T_DOF = 4.0  # innovations are modeled as heavy-tailed, so outliers and step changes have little influence
_IRLS_ITERATIONS = 3
_BURN_IN_ROWS = 8
_MAD_TO_STD = 1.48  # std / median absolute deviation of a normal distribution


@dataclass(frozen=True)
class KalmanFilter:
    """
    :param order: 1 if the state is a level, 2 if it is a level and a slope.
    :param process_noise_ratio: The std of the process noise divided by the std of the measurement noise.
    :param coefficients: Shape ``(2, exogenous_count)``: the effect of each exogenous input on the level and the slope.
    :param noise_std: The std of the measurement noise.
    """

    order: int
    process_noise_ratio: float
    coefficients: np.ndarray
    noise_std: float = np.nan

    @staticmethod
    def create_untrained(exogenous_count: int) -> "KalmanFilter":
        return KalmanFilter(*_UNTRAINED_MODEL, np.zeros((2, exogenous_count)))

    def compute_window_weights(self, length: int, with_load: bool = False) -> list[tuple[np.ndarray, np.ndarray]]:
        """
        Return the weights that estimate the current level, and those that predict the next level.

        Each is a pair: shape ``(length,)`` for the channel's readings, and shape ``(length, exogenous_count)`` for the
        exogenous inputs that act after each reading.

        :param with_load: Augment the state with an unknown constant input, so that constant exogenous inputs cause no
            steady-state error. A slope is already such an input to the level.
        """
        trend_order = self.order + (with_load and bool(self.coefficients[self.order - 1].any()))
        current_weights, next_weights, _ = _solve_level_weights(
            self.order, self.process_noise_ratio, length, min(trend_order, length)
        )
        weight_pairs = []
        for step, reading_weights in ((length - 1, current_weights), (length, next_weights)):
            error_weights = np.append(-reading_weights, 0)
            error_weights[step] += 1
            exogenous_weights = (error_weights @ _compute_impulse_responses(length)).T @ self.coefficients
            weight_pairs.append((reading_weights, exogenous_weights))
        return weight_pairs


@lru_cache(maxsize=1024)
def _compute_impulse_responses(length: int) -> np.ndarray:
    """Return shape ``(2, length + 1, length)``: the level's response to an impulse on the level or on the slope."""
    level_response = np.tril(np.ones((length + 1, length)), -1)
    return np.stack([level_response, level_response.cumsum(axis=0)])


def _solve_level_weights(
    order: int, process_noise_ratio: float, length: int, trend_order: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """
    Return the weights on ``length`` readings for the current level and for the next, and the innovation variance.

    The initial state has a diffuse prior, so the estimate is exact for any constant (``trend_order`` 1), ramp (2) or
    parabola (3), also outside the range of the training data. The variance is relative to the measurement noise's.
    """
    noise_response = process_noise_ratio * _compute_impulse_responses(length)[order - 1]
    covariance = noise_response @ noise_response.T
    trend = np.vander(np.arange(length + 1.0), trend_order)
    zeros = np.zeros((trend_order, trend_order))
    system = np.block([[covariance[:-1, :-1] + np.eye(length), trend[:-1]], [trend[:-1].T, zeros]])
    right_hand_side = np.vstack([covariance[:-1, -2:], trend[-2:].T])
    solution = np.linalg.solve(system, right_hand_side)
    return solution[:length, 0], solution[:length, 1], covariance[-1, -1] + 1 - solution[:, 1] @ right_hand_side[:, 1]


@lru_cache(maxsize=64)
def _compute_innovation_weights(order: int, process_noise_ratio: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the standardized innovation, and its log std, both indexed by the number of valid rows."""
    innovation_weights, log_stds = np.zeros((length + 1, length + 1)), np.zeros(length + 1)
    for row_count in range(2, length + 1):
        _, reading_weights, variance = _solve_level_weights(order, process_noise_ratio, row_count, order)
        innovation_weights[row_count, length - row_count :] = np.append(-reading_weights, 1) / np.sqrt(variance)
        log_stds[row_count] = np.log(variance) / 2
    return innovation_weights, log_stds


def identify_filters(
    readings: np.ndarray,
    exogenous_inputs: np.ndarray,
    valid_row_counts: np.ndarray,
    validation_mask: np.ndarray,
    penalties: np.ndarray,
    max_regressors: int,
    is_identifiable: bool,
) -> list[KalmanFilter]:
    """
    Fit a filter to each channel.

    :param readings: Shape ``(windows, length + 1, channels)``: each window and the next reading.
    :param exogenous_inputs: Shape ``(windows, length, exogenous_count)``.
    :param valid_row_counts: The number of rows of each window that are not padding, at least 2.
    :param validation_mask: True for the windows of the validation split.
    :param penalties: Shape ``(2, channels, exogenous_count)``, indexed by ``order - 1``: the F statistic that a
        regressor must reach to be selected.
    :param max_regressors: The maximum number of nonzero coefficients of a filter.
    :param is_identifiable: If False, the untrained model is the only candidate, and it has no regressors.
    """
    window_count, length, exogenous_count = exogenous_inputs.shape
    min_stds = 1e-3 * readings[:, -1].std(axis=0) + 1e-12
    # A slope estimate needs several rows to converge, so scoring shorter windows would favor order 1.
    is_scored = valid_row_counts >= min(_BURN_IN_ROWS, np.median(valid_row_counts))
    best_fits: dict[int, tuple[float, KalmanFilter]] = {}
    candidates, max_regressors = (_CANDIDATE_MODELS, max_regressors) if is_identifiable else ([_UNTRAINED_MODEL], 0)
    for order, ratio in candidates:
        weights, log_stds = (table[valid_row_counts] for table in _compute_innovation_weights(order, ratio, length))
        # The innovations with all coefficients at zero, and the effect of each coefficient on the prediction
        innovations = np.einsum("wl,wlc->wc", weights, readings)
        responses = (weights @ _compute_impulse_responses(length)[:order]).transpose(1, 0, 2)
        regressors = (responses @ exogenous_inputs).reshape(window_count, -1)
        for channel, min_std in enumerate(min_stds):
            channel_penalties = np.tile(penalties[order - 1, channel], order)
            coefficients = _fit_sparse_regression(
                regressors, innovations[:, channel], validation_mask, min_std, channel_penalties, max_regressors
            )
            residuals = innovations[:, channel] - regressors @ coefficients
            max_residual = 3 * _estimate_robust_std(residuals, min_std)
            noise_std = np.sqrt(np.minimum(residuals**2, max_residual**2).mean())
            scale = noise_std + min_std  # bounds the likelihood of a channel without noise
            nll = np.log(scale) + log_stds[is_scored].mean() + _compute_student_t_nll(residuals[is_scored] / scale)
            loss = nll + channel_penalties[coefficients != 0].sum() / 2 / window_count
            if channel not in best_fits or loss < best_fits[channel][0]:
                padded_coefficients = np.append(coefficients, np.zeros((2 - order) * exogenous_count)).reshape(2, -1)
                best_fits[channel] = loss, KalmanFilter(order, ratio, padded_coefficients, noise_std)
    # A piecewise constant channel, such as a setpoint, has no noise, and its steps must not be smoothed.
    is_piecewise_constant = (readings[:, -1] == readings[:, -2]).mean(axis=0) > 0.9
    passthrough = KalmanFilter(1, 1e3, np.zeros((2, exogenous_count)), noise_std=0.0)
    return [passthrough if is_piecewise_constant[channel] else best for channel, (_, best) in best_fits.items()]


def _estimate_robust_std(residuals: np.ndarray, min_std: float) -> float:
    return _MAD_TO_STD * np.median(np.abs(residuals)) + min_std


def _compute_student_t_nll(standardized_residuals: np.ndarray) -> float:
    """Return the mean negative log-likelihood, up to a constant."""
    return (_STUDENT_T_DOF + 1) / 2 * np.log1p(standardized_residuals**2 / _STUDENT_T_DOF).mean()


def compute_robust_weights(residuals: np.ndarray, min_std: float) -> np.ndarray:
    """Return the factor for each row of a least-squares problem: the square root of its Student's t IRLS weight."""
    return (1 + (residuals / _estimate_robust_std(residuals, min_std)) ** 2 / _STUDENT_T_DOF) ** -0.5


def _fit_sparse_regression(
    regressors: np.ndarray,
    targets: np.ndarray,
    validation_mask: np.ndarray,
    min_std: float,
    penalties: np.ndarray,
    max_regressors: int,
) -> np.ndarray:
    """Rank regressors by forward selection, keep the prefix with the lowest validation error, and refit on all rows."""
    coefficients, training_mask = np.zeros(regressors.shape[1]), ~validation_mask
    for _ in range(_IRLS_ITERATIONS):
        row_weights = compute_robust_weights(targets - regressors @ coefficients, min_std)
        design, weighted_targets = regressors * row_weights[:, None], targets * row_weights
        selected = _select_regressors(
            design[training_mask], weighted_targets[training_mask], min_std, penalties, max_regressors
        )
        validation_losses = []
        for prefix_length in range(len(selected) + 1):
            columns = design[:, selected[:prefix_length]]
            solution = np.linalg.lstsq(columns[training_mask], weighted_targets[training_mask], rcond=None)[0]
            validation_losses.append(np.square(weighted_targets - columns @ solution)[validation_mask].sum())
        selected = selected[: np.argmin(validation_losses)]
        coefficients = np.zeros(regressors.shape[1])
        coefficients[selected] = np.linalg.lstsq(design[:, selected], weighted_targets, rcond=None)[0]
    return coefficients


def _select_regressors(
    regressors: np.ndarray, targets: np.ndarray, min_std: float, penalties: np.ndarray, max_regressors: int
) -> list[int]:
    """
    Return column indices in the order of forward selection.

    Each step selects the largest penalized reduction of the residual sum of squares (RSS), and orthogonalizes the
    other regressors against the selected one.
    """
    gram, cross_products, rss = regressors.T @ regressors, regressors.T @ targets, targets @ targets
    initial_squared_norms, selected = gram.diagonal().copy(), list[int]()
    while len(selected) < max_regressors:
        squared_norms = gram.diagonal()
        is_independent = (squared_norms > 1e-4 * initial_squared_norms) & (initial_squared_norms > 1e-12)
        reductions = np.divide(
            cross_products**2, squared_norms, out=np.zeros_like(cross_products), where=is_independent
        )
        index = int((reductions / penalties).argmax())
        if reductions[index] < penalties[index] * (rss / len(targets) + min_std**2):
            break
        selected.append(index)
        projection = gram[:, index] / gram[index, index]
        gram = gram - np.outer(projection, gram[index])
        cross_products = cross_products - projection * cross_products[index]
        rss -= reductions[index]
    return selected
