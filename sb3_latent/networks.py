"""
Encoder architectures, as pure functions of their weights.

Stored encoders name an architecture by its key in ``NETWORKS``, so its output never changes: a new one gets a new key.
Each function returns the latent as a list of blocks, so that the extractor concatenates only once.
"""

from collections.abc import Callable, Mapping

import torch as th

Weights = Mapping[str, th.Tensor]

_MIN_SPARSE_WEIGHT_COUNT, _MIN_SPARSE_BATCH_SIZE = 8_000, 32  # below either, the dense product is as fast


def run_dense_layers(weights: Weights, states: th.Tensor) -> list[th.Tensor]:
    """Run linear layers with ReLU between them, and return the output of each layer."""
    outputs = [states]
    last_layer = len(weights) // 2 - 1
    for layer in range(last_layer + 1):
        output = th.addmm(weights[f"bias{layer}"], outputs[-1], weights[f"weight{layer}"])
        outputs.append(output if layer == last_layer else output.relu_())
    return outputs[1:]


def encode_dense(weights: Weights, states: th.Tensor) -> list[th.Tensor]:
    return run_dense_layers(weights, states)[-1:]


def _subtract_offset(weights: Weights, states: th.Tensor) -> th.Tensor:
    return states - weights["offset"] if "offset" in weights else states


def _compute_arctan_units(weights: Weights, states: th.Tensor) -> th.Tensor:
    return th.addmm(weights["bias0"], _subtract_offset(weights, states), weights["weight0"]).atan_()


def _compute_fourier_features(weights: Weights, units: th.Tensor) -> th.Tensor:
    return th.addmm(weights["bias1"], units, weights["weight1"]).sin_().mul_(weights["amplitude"])


def encode_gentle(weights: Weights, states: th.Tensor) -> list[th.Tensor]:
    """Return arctan units with a reduced amplitude."""
    return [_compute_arctan_units(weights, states) * weights["amplitude"]]


def encode_multiscale(weights: Weights, states: th.Tensor) -> list[th.Tensor]:
    """Return arctan units, their centered absolute values, and Fourier features of the units."""
    units = _compute_arctan_units(weights, states)
    return [units, units.abs().sub_(weights["centre"]), _compute_fourier_features(weights, units)]


def encode_smooth(weights: Weights, states: th.Tensor) -> list[th.Tensor]:
    """Return arctan units with individual amplitudes, and Fourier features of the units."""
    units = _compute_arctan_units(weights, states)
    return [units * weights["unit_amplitudes"], _compute_fourier_features(weights, units)]


def compute_angle_deltas(rows: th.Tensor, selection_matrix: th.Tensor) -> th.Tensor:
    """
    Return the wrapped difference of each angle between consecutive rows, as ``(batch, rows - 1, angles)``.

    :param selection_matrix: Selects the cosines of a row, followed by the sines.
    """
    cosines, sines = (rows @ selection_matrix).chunk(2, dim=2)
    angles = th.atan2(sines, cosines + 1e-20)  # atan2(0, 0) is NaN in ONNX
    return (angles[:, 1:] - angles[:, :-1] + th.pi) % (2 * th.pi) - th.pi


def build_sparse_weights(weights: Weights) -> Weights:
    """Return the first layer of a large observer in CSR form. Each estimate reads few columns of the window."""
    if "gains" not in weights or weights["weight0"].numel() < _MIN_SPARSE_WEIGHT_COUNT:
        return {}
    matrix = weights["weight0"].T
    row_indices, column_indices = matrix.nonzero().T.contiguous()
    return {
        "sparse_inputs": column_indices,
        "sparse_starts": th.searchsorted(row_indices, th.arange(len(matrix), device=matrix.device)),
        "sparse_values": matrix[row_indices, column_indices],
    }


def _apply_first_layer(weights: Weights, histories: th.Tensor) -> th.Tensor:
    if "sparse_values" not in weights or th.compiler.is_exporting() or len(histories) < _MIN_SPARSE_BATCH_SIZE:
        return th.addmm(weights["bias0"], histories, weights["weight0"])
    indices, offsets, values = weights["sparse_inputs"], weights["sparse_starts"], weights["sparse_values"]
    sums = th.nn.functional.embedding_bag(
        indices, histories.T.contiguous(), offsets, mode="sum", per_sample_weights=values
    )
    return sums.T.contiguous().add_(weights["bias0"])


def compute_estimates(weights: Weights, histories: th.Tensor) -> th.Tensor:
    """Return an observer's standardized estimates."""
    outputs = _apply_first_layer(weights, _subtract_offset(weights, histories))
    if "angles" in weights:
        angle_deltas = compute_angle_deltas(histories.unflatten(1, (-1, len(weights["angles"]))), weights["angles"])
        outputs = outputs.addmm(angle_deltas.flatten(1), weights["weight_turns"])
    if "stages" not in weights:
        return outputs
    # While the window holds padding, a one-hot stage indicator enables the corrections of that stage.
    stage_matrix, correction_matrix = weights["stages"], weights["corrected"]
    sizes = [correction_matrix.shape[1], len(correction_matrix), len(stage_matrix)]
    estimates, corrections, stage_indicators = outputs.split_with_sizes(sizes, dim=1)
    return estimates.addmm(corrections * stage_indicators.mm(stage_matrix), correction_matrix)


def encode_observer(weights: Weights, histories: th.Tensor) -> list[th.Tensor]:
    """Return an arctan unit for each estimate and each gain, and Fourier features of the units."""
    units = (compute_estimates(weights, histories).unsqueeze(1) * weights["gains"]).flatten(1).atan_()
    fourier_features = th.addmm(weights["bias1"], units, weights["weight1"]).sin_()
    return [th.cat([units, fourier_features], dim=1).mul_(weights["amplitude"])]


NETWORKS: dict[str, Callable[[Weights, th.Tensor], list[th.Tensor]]] = {
    "dense": encode_dense,
    "gentle": encode_gentle,
    "multiscale": encode_multiscale,
    "smooth": encode_smooth,
    "observer": encode_observer,
}
