"""Robust ridge regression by iteratively reweighted least squares (IRLS)."""

import numpy as np

from sb3_latent.pretraining.observer.kalman_filter import compute_robust_weights

_CANDIDATE_PENALTIES = np.logspace(-7, 0, 8)


def fit_ridge(
    regressors: np.ndarray, targets: np.ndarray, validation_mask: np.ndarray, contraction: float | None
) -> np.ndarray:
    """
    Return the coefficients of ``regressors``. An intercept is fitted but not returned.

    :param contraction: The weight of the ridge penalty, which is the contractive penalty of a linear map.
        If None, the candidate with the lowest error on the rows in ``validation_mask`` is used.
    """
    scale, row_count = regressors.std(axis=0) + 1e-12, len(regressors)
    design = np.c_[(regressors - regressors.mean(axis=0)) / scale, np.ones(row_count)]
    row_weights = np.ones(row_count)
    penalty_matrix = np.diag(np.append(np.ones(len(scale)), 1e-9)) * row_count

    def solve_normal_equations(rows: np.ndarray | slice, penalty: float) -> np.ndarray:
        weighted_design = (design * row_weights[:, None] ** 2)[rows]
        gram = weighted_design.T @ design[rows] + (penalty + 1e-12) * penalty_matrix
        return np.linalg.solve(gram, weighted_design.T @ targets[rows])

    for _ in range(3):
        penalty = contraction
        if penalty is None:
            residuals = [
                ((targets - design @ solve_normal_equations(~validation_mask, candidate)) * row_weights)[
                    validation_mask
                ]
                for candidate in _CANDIDATE_PENALTIES
            ]
            penalty = _CANDIDATE_PENALTIES[np.argmin(np.square(residuals).sum(axis=1))]
        coefficients = solve_normal_equations(slice(None), penalty)
        row_weights = compute_robust_weights(targets - design @ coefficients, 0.01 * targets.std() + 1e-12)
    return coefficients[:-1] / scale
