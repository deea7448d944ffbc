"""Linear regression that keeps only the regressors that each target needs, by an adaptive ridge penalty."""

import torch as th

_ITERATION_COUNT = 5
_REWEIGHTING_COUNT, _OUTLIER_THRESHOLD = 3, 4.0  # the threshold is in median absolute residuals
_SPARSITY = 2.0  # a regressor is kept if it lowers the squared error by about four times this many noise variances
_INITIAL_PENALTY_EXPONENTS = (-6, -2)  # per row
_MIN_PENALTY = 1e-7  # per row


def fit_sparse_regression(design: th.Tensor, targets: th.Tensor, generator: th.Generator) -> th.Tensor:
    """
    Return coefficients of shape ``(regressors, targets)``. Rows with a large residual in any target get less weight.

    The penalty of a coefficient is inversely proportional to its square, which approximates an L0 penalty (Frommlet
    and Nuel, 2016). That finds dead times, and removes spurious effects of the actions on measured disturbances.

    :param design: Shape ``(rows, regressors)``, with columns of about unit size.
    :param generator: Draws the initial penalties. Where the data allow several solutions, as a log without a dither
        does, different draws find different ones.
    """
    design, targets = design.double(), targets.double()
    weights = th.ones(len(design), 1, dtype=th.float64)
    for _ in range(_REWEIGHTING_COUNT):
        weighted_design = design * weights**2
        gram = weighted_design.T @ design + _MIN_PENALTY * len(design) * th.eye(design.shape[1])
        errors = (targets - design @ th.linalg.solve(gram, weighted_design.T @ targets)).abs()
        thresholds = _OUTLIER_THRESHOLD * errors.median(dim=0).values + 1e-3 * targets.std(dim=0) + 1e-30
        weights = 1 / (errors / thresholds).amax(dim=1, keepdim=True).clamp(min=1)
    exponents = th.empty(design.shape[1], dtype=th.float64).uniform_(*_INITIAL_PENALTY_EXPONENTS, generator=generator)
    return _solve_adaptive_ridge(design * weights, targets * weights, len(design) * 10**exponents).float()


def _solve_adaptive_ridge(design: th.Tensor, targets: th.Tensor, initial_penalties: th.Tensor) -> th.Tensor:
    row_count = len(design)
    gram, moments, squared_sums = design.T @ design, design.T @ targets, targets.square().sum(dim=0)
    coefficients = th.zeros_like(moments)
    for target in squared_sums.nonzero()[:, 0].tolist():
        penalties = initial_penalties
        for _ in range(_ITERATION_COUNT):
            factor = th.linalg.cholesky(gram + th.diag(penalties + _MIN_PENALTY * row_count))
            solution = th.cholesky_solve(moments[:, [target]], factor)[:, 0]
            squared_error = squared_sums[target] - solution @ (2 * moments[:, target] - gram @ solution)
            variance = (squared_error / row_count).clamp(min=1e-12 * squared_sums[target] / row_count)
            penalties = _SPARSITY * variance / (solution.square() + 1e-3 * variance / row_count)
        coefficients[:, target] = solution
    return coefficients
