"""
The terms of the denoising-contractive loss (Er and Doğan, equations 14 and 15), as means over a batch.

The contractive penalty is the squared Frobenius norm of the encoder's Jacobian (Rifai et al., 2011).
"""

import torch as th

from sb3_latent.networks import Weights


def compute_reconstruction_loss(targets: th.Tensor, reconstructions: th.Tensor) -> th.Tensor:
    """Return the squared Euclidean distance (Vincent et al., 2008)."""
    return th.nn.functional.mse_loss(reconstructions, targets, reduction="sum") / len(targets)


def compute_dense_penalty(weights: Weights, layer_outputs: list[th.Tensor]) -> th.Tensor:
    """
    Return the contractive penalty of a ReLU network.

    :param layer_outputs: The result of ``run_dense_layers``.
    """
    last_layer = len(layer_outputs) - 1
    jacobian = weights[f"weight{last_layer}"].T  # reverse mode, since the latent is the narrowest layer
    for layer in reversed(range(last_layer)):
        jacobian = (jacobian * layer_outputs[layer].detach().sign().unsqueeze(1)) @ weights[f"weight{layer}"].T
    return jacobian.square().sum() / len(layer_outputs[0])


def compute_gentle_penalty(weights: Weights, latent: th.Tensor) -> th.Tensor:
    """Return the contractive penalty of ``encode_gentle``. The derivative of ``y = atan(x)`` is ``cos(y) ** 2``."""
    return _compute_unit_penalty(weights, weights["amplitude"] * (latent / weights["amplitude"]).cos().square())


def compute_multiscale_penalty(weights: Weights, activations: th.Tensor) -> th.Tensor:
    """Return the contractive penalty of ``encode_multiscale``. The absolute values double the term of the units."""
    derivatives = activations.cos().square()
    return 2 * _compute_unit_penalty(weights, derivatives) + _compute_fourier_penalty(weights, activations, derivatives)


def compute_smooth_penalty(weights: Weights, activations: th.Tensor) -> th.Tensor:
    """
    Return the contractive penalty of ``encode_smooth``.

    :param activations: The outputs of the hidden units, before multiplication by ``unit_amplitudes``.
    """
    derivatives = activations.cos().square()
    unit_penalty = _compute_unit_penalty(weights, derivatives * weights["unit_amplitudes"])
    return unit_penalty + _compute_fourier_penalty(weights, activations, derivatives)


def _compute_unit_penalty(weights: Weights, derivatives: th.Tensor) -> th.Tensor:
    return derivatives.square().mean(dim=0) @ weights["weight0"].square().sum(dim=0)


def _compute_fourier_penalty(weights: Weights, activations: th.Tensor, derivatives: th.Tensor) -> th.Tensor:
    fourier_weight = weights["weight1"]
    fourier_derivatives = weights["amplitude"] * th.addmm(weights["bias1"], activations, fourier_weight).cos()
    # fourier_weight is sparse, so sum only over the pairs of units that are inputs of the same feature.
    first, second = (fourier_weight.abs() @ fourier_weight.abs().T).nonzero().T
    gram_entries = (weights["weight0"].T @ weights["weight0"])[first, second]
    pair_weights = (fourier_weight[first] * fourier_weight[second]).T
    pair_terms = fourier_derivatives.square() @ pair_weights * derivatives[:, first] * derivatives[:, second]
    return pair_terms.mean(dim=0) @ gram_entries
