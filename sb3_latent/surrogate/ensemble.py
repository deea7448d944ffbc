"""
An ensemble of regression models, each of which is a sparse linear function plus an MLP or a Gaussian process.

Beyond the range of the training data, a member continues with the slopes of a purely linear model, since an MLP can
reverse the sign of an effect there. Weights with three axes have the member as their first.
"""

import numpy as np
import torch as th

from sb3_latent.networks import Weights
from sb3_latent.surrogate.gaussian_process import compute_kernel_units, fit_gaussian_processes
from sb3_latent.surrogate.sparse_regression import fit_sparse_regression

MEMBER_COUNT = 8
RELATIVE_PRECISION = 1e-4  # a smaller error is rounding error

_HIDDEN_WIDTH = 48
_GRADIENT_STEPS, _BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 1_500, 96, 6e-3, 0.1
_MAX_MLP_ERROR_RATIO = 0.97  # a channel keeps its MLP if that lowers the held-out error to this fraction
_MIN_KERNEL_INPUT_WEIGHT = 0.1
_MAX_KERNEL_INPUT_COUNT = 48  # with more, a Gaussian process is slow, and its centers are too sparse


def select_members(weights: Weights, members: slice) -> Weights:
    return {name: tensor[members] if tensor.dim() == 3 else tensor for name, tensor in weights.items()}


def compute_hidden_units(weights: Weights, inputs: th.Tensor) -> th.Tensor:
    """Return the last hidden layer of each member's MLP, for ``inputs`` of shape ``(members, batch, regressors)``."""
    units = th.nn.functional.silu(th.baddbmm(weights["bias0"], inputs, weights["weight0"]))
    return th.nn.functional.silu(th.baddbmm(weights["bias1"], units, weights["weight1"]))


def predict_targets(weights: Weights, regressors: th.Tensor) -> th.Tensor:
    """:param regressors: Shape ``(members, batch, regressors)``."""
    inputs = (regressors - weights["mean"]).div_(weights["scale"])
    clipped_inputs = inputs.clamp(weights["low"], weights["high"])
    targets = th.baddbmm(weights["intercept"], clipped_inputs, weights["linear"])
    targets.baddbmm_(compute_hidden_units(weights, clipped_inputs), weights["output"])
    if "kernel_weight" in weights:
        units = compute_kernel_units(weights["kernel_weight"], inputs @ weights["kernel_inputs"])
        targets.baddbmm_(units, weights["kernel_output"])
    return targets.baddbmm_(inputs - clipped_inputs, weights["extrapolation"])


def fit_ensemble(
    regressors: th.Tensor,
    targets: th.Tensor,
    held_out_member: np.ndarray,
    input_weights: th.Tensor,
    seed: int,
    use_gaussian_processes: bool = False,
) -> Weights:
    """
    :param held_out_member: For each row, the member that is not fitted to it.
    :param input_weights: Scale the standardized regressors where the MLP reads them.
    :param use_gaussian_processes: Whether a target gets a Gaussian process if its held-out error is lower with that.
    """
    mean, std = regressors.mean(dim=0), regressors.std(dim=0)
    scale = th.where(regressors.amax(dim=0) > regressors.amin(dim=0), std, 1e30)  # a constant regressor has no effect
    inputs = (regressors - mean) / scale
    is_held_out = th.from_numpy(held_out_member == np.arange(MEMBER_COUNT)[:, None])
    generator = th.Generator().manual_seed(seed)
    design = th.nn.functional.pad(inputs, (0, 1), value=1).expand(MEMBER_COUNT, -1, -1)
    linear_coefficients = th.stack(
        [fit_sparse_regression(design[0, ~mask], targets[~mask], generator) for mask in is_held_out]
    )
    residuals = targets - design @ linear_coefficients
    linear_error = residuals[is_held_out].abs().mean(dim=0)
    is_linear = linear_error <= RELATIVE_PRECISION * targets.abs().mean(dim=0)
    mlp_weights = _train_mlps(
        inputs, input_weights, residuals, is_held_out, 1 if is_linear.all() else _GRADIENT_STEPS, generator
    )

    # The output layer is refitted in closed form, together with the linear part.
    design = th.cat([design, compute_hidden_units(mlp_weights, design[..., :-1])], dim=2)
    coefficients = th.stack(
        [
            fit_sparse_regression(design[member, ~mask], targets[~mask], generator)
            for member, mask in enumerate(is_held_out)
        ]
    )
    error = (targets - design @ coefficients)[is_held_out].abs().mean(dim=0)
    extrapolation = linear_coefficients[:, :-1].contiguous()
    linear_coefficients = th.nn.functional.pad(linear_coefficients, (0, 0, 0, _HIDDEN_WIDTH))
    coefficients = th.where(error < _MAX_MLP_ERROR_RATIO * linear_error, coefficients, linear_coefficients)
    linear, intercept, output = (part.contiguous() for part in coefficients.split([len(mean), 1, _HIDDEN_WIDTH], dim=1))
    weights = dict(mlp_weights, mean=mean, scale=scale, linear=linear, intercept=intercept, output=output)
    weights.update(low=inputs.amin(dim=0), high=inputs.amax(dim=0), extrapolation=extrapolation)
    if use_gaussian_processes:
        errors = th.minimum(error, linear_error) * ~is_linear
        input_weights = input_weights * (inputs.std(dim=0) > 0.5)
        _add_gaussian_processes(
            weights, inputs, input_weights, residuals, linear_coefficients, errors, is_held_out, generator
        )
    return weights


def _add_gaussian_processes(
    weights: dict[str, th.Tensor],
    inputs: th.Tensor,
    input_weights: th.Tensor,
    residuals: th.Tensor,
    linear_coefficients: th.Tensor,
    errors: th.Tensor,
    is_held_out: th.Tensor,
    generator: th.Generator,
) -> None:
    """Fit the ``residuals`` of the linear model. Replace the MLP of each target where that lowers ``errors``."""
    (columns,), (candidates,) = th.where(input_weights >= _MIN_KERNEL_INPUT_WEIGHT), th.where(errors > 0)
    if not 0 < len(columns) <= _MAX_KERNEL_INPUT_COUNT or not len(candidates):
        return
    fit = fit_gaussian_processes(
        inputs[:, columns], input_weights[columns], residuals[..., candidates], is_held_out, generator
    )
    if not (is_better := fit.held_out_errors < _MAX_MLP_ERROR_RATIO * errors[candidates]).any():
        return
    targets, input_count = candidates[is_better], inputs.shape[1]
    output, linear, intercept = fit.coefficients[:, is_better].split([fit.kernel_weight.shape[2], len(columns), 1], 2)
    weights["kernel_inputs"] = th.eye(input_count)[:, columns]
    weights["kernel_weight"] = fit.kernel_weight[:, is_better].flatten(1)
    weights["kernel_output"] = (output[..., None] * th.eye(len(errors))[targets, None]).flatten(1, 2)
    linear = linear_coefficients[:, :input_count, targets] + weights["kernel_inputs"] @ linear.mT
    weights["linear"][..., targets] = weights["extrapolation"][..., targets] = linear
    weights["intercept"][..., targets] = linear_coefficients[:, input_count, None][..., targets] + intercept.mT
    weights["output"][..., targets] = 0


def _train_mlps(
    inputs: th.Tensor,
    input_weights: th.Tensor,
    residuals: th.Tensor,
    is_held_out: th.Tensor,
    step_count: int,
    generator: th.Generator,
) -> dict[str, th.Tensor]:
    """Train one MLP for each member on its ``residuals``, and return the hidden layers."""
    inputs = inputs * input_weights
    targets = residuals / residuals.std(dim=(0, 1)).clamp(min=1e-30)

    def sample_weight(input_size: int, output_size: int, std: float) -> th.Tensor:
        return th.randn(MEMBER_COUNT, input_size, output_size, generator=generator) * std

    weights = {
        "weight0": sample_weight(inputs.shape[1], _HIDDEN_WIDTH, 0.7 / float(input_weights.norm())),
        "bias0": sample_weight(1, _HIDDEN_WIDTH, 0.3),
        "weight1": sample_weight(_HIDDEN_WIDTH, _HIDDEN_WIDTH, _HIDDEN_WIDTH**-0.5),
        "bias1": sample_weight(1, _HIDDEN_WIDTH, 0),
    }
    output_weight = sample_weight(_HIDDEN_WIDTH, targets.shape[2], 0.01)
    parameters = [tensor.requires_grad_() for tensor in (*weights.values(), output_weight)]
    optimizer = th.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    batches = th.multinomial((~is_held_out).float(), step_count * _BATCH_SIZE, True, generator=generator)
    members = th.arange(MEMBER_COUNT)[:, None]
    with th.enable_grad():
        for index, batch in enumerate(batches.split(_BATCH_SIZE, dim=1)):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - index / step_count)
            optimizer.zero_grad()
            predictions = compute_hidden_units(weights, inputs[batch]) @ output_weight
            th.nn.functional.smooth_l1_loss(predictions, targets[members, batch]).backward()
            optimizer.step()
    weights = {name: tensor.detach() for name, tensor in weights.items()}
    return {**weights, "weight0": weights["weight0"] * input_weights[:, None]}
