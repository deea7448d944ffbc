"""Conversion of an observer's linear maps to the weights of ``encode_observer``."""

import numpy as np
import torch as th

from sb3_latent.encoder import MAX_FOLDED_OFFSET, Encoder
from sb3_latent.pretraining.fourier_features import FOURIER_FEATURE_COUNT, sample_fourier_weights
from sb3_latent.pretraining.observer.linear_maps import LinearMapBuilder

_GAINS = (1 / 3, 1.0, 4.0)  # each estimate yields three latents: amplitude * atan(gain * estimate)
_AMPLITUDES, _FOURIER_AMPLITUDE = (2.0, 0.5, 0.5), 0.4
_ACTION_EMA_FACTORS, _ACTION_SCALE = (0.3, 0.1), 0.6
# The EMA factor and the magnification of each estimate of a tracking error. The factor 1 gives the latest error.
_ERROR_ESTIMATES = ((1.0, 1.0), (1.0, 9.0), (0.3, 9.0), (0.1, 3.0))


def build_encoder(
    builder: LinearMapBuilder,
    estimate_maps: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    error_scale: np.ndarray,
    stage_corrections: list[tuple[np.ndarray, np.ndarray]],
) -> Encoder:
    """
    Standardize the estimates with ``center`` and ``scale``, and pack them as the weights of ``encode_observer``.

    :param error_scale: The typical magnitude of each tracking error.
    :param stage_corrections: For each stage, which is a range of the window's number of valid rows: its indicator map,
        and the correction that is added to ``estimate_maps`` during that stage.
    """
    layout = builder.layout
    # "to_units" is float32, so a large center is rounded before the bias is computed from it.
    center = np.where(np.abs(center) > MAX_FOLDED_OFFSET * scale, center.astype(np.float32), center)
    action_maps = builder.build_action_ema_maps(_ACTION_EMA_FACTORS)
    action_maps = action_maps * _ACTION_SCALE / np.sqrt(np.repeat(_ACTION_EMA_FACTORS, layout.actions))
    error_maps = (builder.build_error_maps(factor) * gain / error_scale for factor, gain in _ERROR_ESTIMATES)
    matrix = np.hstack([np.vstack([estimate_maps[:-1], estimate_maps[-1] - center]) / scale, action_maps, *error_maps])
    estimate_count = matrix.shape[1]
    # The Fourier features depend on the units of gain 1 whose estimate is not constant.
    input_units = _GAINS.index(1) * estimate_count + np.flatnonzero(matrix[:-1].any(axis=0))
    fourier_weight, phase = sample_fourier_weights(
        len(_GAINS) * estimate_count, input_units, FOURIER_FEATURE_COUNT, seed=0
    )
    weights = {
        "gains": np.reshape(_GAINS, (-1, 1)),
        "weight1": fourier_weight,
        "bias1": phase,
        "amplitude": np.append(np.repeat(_AMPLITUDES, estimate_count), np.full(len(phase), _FOURIER_AMPLITUDE)),
        "to_units": np.stack([center, np.nan_to_num(scale, posinf=0)]),
    }
    corrections = np.reshape(
        [correction / scale for _, correction in stage_corrections], (-1, builder.input_dim, len(scale))
    )
    stage_indices, estimate_indices = np.nonzero(corrections.any(axis=1))
    if len(stage_indices):
        stage_indicators = (indicator for indicator, _ in stage_corrections)
        matrix = np.column_stack([matrix, corrections[stage_indices, :, estimate_indices].T, *stage_indicators])
        weights.update(
            stages=np.eye(len(stage_corrections))[:, stage_indices],
            corrected=np.eye(estimate_count)[estimate_indices],
        )
    weights.update(weight0=matrix[: layout.size], bias0=matrix[-1])
    if (offset := _compute_offset(builder, weights["weight0"])).any():
        weights.update(offset=offset, bias0=weights["bias0"] + offset @ weights["weight0"])
    if builder.angle_pairs:
        weights.update(weight_turns=matrix[layout.size : -1], angles=builder.angle_selector.numpy())
    tensors = {name: th.from_numpy(np.array(values, np.float32, order="C")) for name, values in weights.items()}
    return Encoder("observer", tensors, window=layout)


def _compute_offset(builder: LinearMapBuilder, weight: np.ndarray) -> np.ndarray:
    """Return the value to subtract from each input: a channel's center if it is too large for the bias, otherwise 0."""
    layout = builder.layout
    max_weights = np.abs(weight).reshape(layout.length, layout.row_width, -1).max(axis=(0, 2))
    row_center = np.pad(builder.center, (0, layout.actions + 1)).astype(np.float32)
    return np.tile(np.where(np.abs(row_center) * max_weights > MAX_FOLDED_OFFSET, row_center, 0), layout.length)
