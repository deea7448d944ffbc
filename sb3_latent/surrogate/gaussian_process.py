"""
Gaussian process regression, which is several times more precise than an MLP on a few hundred steps of a smooth plant.

Each target has a squared-exponential kernel with one length scale for each input, plus a linear kernel. The posterior
mean is the subset-of-regressors approximation (Rasmussen and Williams, 2006, section 8.3.1).
"""

from typing import NamedTuple

import torch as th

_MAX_CENTER_COUNT = 256
_GRADIENT_STEPS, _BATCH_SIZE, _LEARNING_RATE = 40, 160, 0.2
_BETAS = (0.7, 0.7)  # Adam must soon forget the large gradients from before the outliers were found
_INITIAL_INVERSE_LENGTH, _INITIAL_STDS = 0.3, (1.0, 0.4, 0.08)  # of the two kernels and of the noise
_JITTER = 1e-6  # relative to the kernel's variance. It also bounds the coefficients, so that float32 suffices.
_REWEIGHTING_COUNT, _OUTLIER_THRESHOLD = 4, 3.0  # in stds. An impact is an outlier of a smooth model.
_MAX_OUTLIER_FRACTION = 0.04  # otherwise the few fast movements, which tell the most, would be discarded too
_MIN_EXPONENT = -30.0  # avoids subnormal numbers, which are slow


class GaussianProcessFit(NamedTuple):
    """
    :param kernel_weight: Shape ``(2 * inputs + 1, targets, centers)``, for ``compute_kernel_units``.
    :param coefficients: Shape ``(members, targets, centers + inputs + 1)``: those of the units, of the inputs and of 1.
    :param held_out_errors: The mean absolute error of each target.
    """

    kernel_weight: th.Tensor
    coefficients: th.Tensor
    held_out_errors: th.Tensor


def compute_kernel_units(kernel_weight: th.Tensor, inputs: th.Tensor) -> th.Tensor:
    """Return the kernel between each row of ``inputs`` and each center, which is a column of ``kernel_weight``."""
    powers = th.cat([inputs, inputs.square(), th.ones_like(inputs[..., :1])], dim=-1)
    return (powers @ kernel_weight).clamp_(min=_MIN_EXPONENT).exp_()


def fit_gaussian_processes(
    inputs: th.Tensor, input_weights: th.Tensor, targets: th.Tensor, is_held_out: th.Tensor, generator: th.Generator
) -> GaussianProcessFit:
    """
    :param inputs: Standardized, with shape ``(rows, inputs)``.
    :param input_weights: Scale the initial inverse length scales.
    :param targets: Shape ``(members, rows, targets)``. No target is constant.
    :param is_held_out: Shape ``(members, rows)``.
    """
    inputs, target_std = inputs.double(), targets.mean(dim=0).std(dim=0)
    targets = (targets / target_std).double()
    indices = _select_centers(inputs * input_weights)
    inverse_lengths, variances, outlier_variances = _fit_hyperparameters(
        inputs[indices], input_weights, targets.mean(dim=0)[indices], generator
    )
    centers, precisions = inputs[indices].T, inverse_lengths.mT.square()
    offsets = -0.5 * (precisions * centers.square()).sum(dim=1, keepdim=True)
    kernel_weight = th.cat([precisions * centers, -0.5 * precisions.expand(-1, -1, len(indices)), offsets], dim=1)

    linear_design = th.nn.functional.pad(inputs, (0, 1), value=1)
    coefficients = th.empty(len(targets), len(target_std), len(indices) + linear_design.shape[1], dtype=th.float64)
    errors = th.zeros(len(target_std), dtype=th.float64)
    for target, (kernel_variance, linear_variance, noise_variance) in enumerate(variances):
        units = compute_kernel_units(kernel_weight[target], inputs)
        prior = (units[indices] + _JITTER * th.eye(len(indices))) / kernel_variance
        prior = th.block_diag(prior, th.eye(linear_design.shape[1]) / linear_variance)
        design = th.cat([units, linear_design], dim=1)
        noise_variance = noise_variance + _JITTER * kernel_variance
        values = targets[..., target]
        row_weights = th.ones_like(values[0]).index_put(
            (indices,), 1 / (1 + outlier_variances[target] / noise_variance)
        )
        weighted_design, gram = _reweight_rows(design, row_weights, values.mean(dim=0), prior, noise_variance)
        for member, mask in enumerate(is_held_out):
            member_gram = gram - weighted_design[mask].T @ design[mask]
            solution = th.linalg.solve(member_gram, weighted_design[~mask].T @ values[member, ~mask])
            coefficients[member, target] = solution
            errors[target] += (design[mask] @ solution - values[member, mask]).abs().sum()
    return GaussianProcessFit(
        kernel_weight.transpose(0, 1).float(),
        coefficients.float() * target_std[:, None],
        errors.float() * target_std / is_held_out.sum(),
    )


def _reweight_rows(
    design: th.Tensor, row_weights: th.Tensor, targets: th.Tensor, prior: th.Tensor, noise_variance: th.Tensor
) -> tuple[th.Tensor, th.Tensor]:
    """Give outliers less weight. Return the weighted design, and its regularized Gram matrix."""
    weighted_design = design * row_weights[:, None]
    for index in range(_REWEIGHTING_COUNT + 1):
        gram = weighted_design.T @ design + noise_variance * prior
        gram.diagonal().add_(1e-13 * gram.trace())
        if index < _REWEIGHTING_COUNT:
            errors = targets - design @ th.linalg.solve(gram, weighted_design.T @ targets)
            weighted_design = (
                design / (1 + _compute_outlier_variances(errors, noise_variance) / noise_variance)[:, None]
            )
    return weighted_design, gram


def _compute_outlier_variances(errors: th.Tensor, expected_variances: th.Tensor) -> th.Tensor:
    """Return the additional noise variance that explains each error. Rows are along the last axis."""
    squared_errors = errors.square()
    min_limits = squared_errors.quantile(1 - _MAX_OUTLIER_FRACTION, dim=-1, keepdim=True)
    return (squared_errors - th.maximum(_OUTLIER_THRESHOLD**2 * expected_variances, min_limits)).clamp(min=0)


def _select_centers(inputs: th.Tensor) -> th.Tensor:
    """Return the indices of rows that are far apart, since a good policy's steps are nearly all alike."""
    indices, distances = [0], th.full((len(inputs),), th.inf)
    for _ in range(min(len(inputs), _MAX_CENTER_COUNT) - 1):
        distances = th.minimum(distances, (inputs - inputs[indices[-1]]).square().sum(dim=1))
        indices.append(int(distances.argmax()))
    return th.tensor(indices)


@th.enable_grad()
def _fit_hyperparameters(
    inputs: th.Tensor, input_weights: th.Tensor, targets: th.Tensor, generator: th.Generator
) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
    """
    Maximize the marginal likelihood of random batches.

    Return the inverse length scales, the three variances, and the additional noise variance of each outlier row.
    """
    target_count = targets.shape[1]
    log_inverse_lengths = (_INITIAL_INVERSE_LENGTH * input_weights).log().repeat(target_count, 1, 1).double()
    log_stds = th.tensor(_INITIAL_STDS).log().repeat(target_count, 1).double()
    optimizer = th.optim.Adam([log_inverse_lengths.requires_grad_(), log_stds.requires_grad_()], _LEARNING_RATE, _BETAS)
    outlier_variances = th.zeros_like(targets.T)
    for _ in range(_GRADIENT_STEPS):
        batch = th.randperm(len(inputs), generator=generator)[:_BATCH_SIZE]
        kernel_variance, linear_variance, noise_variance = (2 * log_stds).exp().T[..., None, None]
        points = inputs[batch] * log_inverse_lengths.exp()
        half_norms = 0.5 * points.square().sum(dim=2, keepdim=True)
        covariance = (
            kernel_variance * (points @ points.mT - half_norms - half_norms.mT).exp()
            + linear_variance * (inputs[batch] @ inputs[batch].T + 1)
            + (noise_variance + _JITTER * kernel_variance) * th.eye(len(batch))
        )
        precision = th.cholesky_inverse(
            th.linalg.cholesky(covariance.detach() + outlier_variances[:, batch].diag_embed())
        )
        solution = precision @ targets[batch].T[..., None]
        variances = 1 / precision.diagonal(dim1=1, dim2=2)  # of the leave-one-out errors
        outlier_variances[:, batch] = _compute_outlier_variances(
            solution[..., 0] * variances, variances - outlier_variances[:, batch]
        )
        optimizer.zero_grad()
        covariance.backward(precision - solution @ solution.mT)  # the gradient of the negative log likelihood
        optimizer.step()
    return log_inverse_lengths.detach().exp(), (2 * log_stds.detach()).exp(), outlier_variances
