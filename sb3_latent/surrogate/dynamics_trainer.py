"""
The fit of a ``DynamicsModel``.

The loss is the one-step prediction error. In a closed loop the recorded actions respond to later disturbances, which
would bias a multi-step loss, so multi-step simulation only judges the result.
"""

from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_latent.surrogate.angles import compute_changes
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.dynamics import DynamicsModel, build_lag_basis, compute_regressors, get_input_channels
from sb3_latent.surrogate.ensemble import MEMBER_COUNT, fit_ensemble

_MAX_STEPS = 20_000
_MLP_LAG_DECAY = 0.5  # scales the MLP's inputs by lag, so that it mostly reads the latest values


@dataclass(frozen=True)
class DynamicsFit:
    """:param held_out_member: For each step of the dataset, the member that was not fitted to it."""

    model: DynamicsModel
    held_out_member: np.ndarray


def fit_dynamics(dataset: PlantDataset, seed: int, is_markov: bool = False) -> DynamicsFit:
    """
    Fit each member to all but one of ``MEMBER_COUNT`` groups of episodes.

    :param is_markov: Whether the model reads only the latest reading and action.
    """
    window, generator = dataset.window, np.random.default_rng(seed)
    held_out_member = _assign_folds(dataset, generator)
    steps = generator.permutation(len(dataset))[:_MAX_STEPS]
    rows = dataset.step_rows[steps]
    center = th.from_numpy(np.append(dataset.readings.mean(axis=0), np.float32(1))[get_input_channels(window)])
    pairs, lag_weights = dataset.angle_pairs, _compute_lag_weights(dataset)
    regressors = compute_regressors(window, pairs, center, dataset.get_histories(steps), dataset.encoded_actions[rows])
    if is_markov:
        regressors *= lag_weights == 1
    targets = th.from_numpy(compute_changes(dataset.readings[rows], dataset.readings[rows + 1], pairs))
    targets[:, window.setpoint_channels] = 0
    weights = fit_ensemble(regressors, targets, held_out_member[steps], lag_weights, seed, not dataset.has_controller)
    return DynamicsFit(DynamicsModel(window, {**weights, "center": center}, pairs), held_out_member)


def _assign_folds(dataset: PlantDataset, generator: np.random.Generator) -> np.ndarray:
    """Return each step's fold. An episode is split only if it is longer than a fold."""
    segments = dataset.split_segments(max(1, len(dataset) // MEMBER_COUNT))
    folds = generator.permutation(len(segments)) % MEMBER_COUNT
    return np.repeat(folds, [len(segment) for segment in segments])


def _compute_lag_weights(dataset: PlantDataset) -> th.Tensor:
    """Return a weight for each regressor that decays with its lag."""
    window = dataset.window
    channel_lags = th.arange(build_lag_basis(window.length).shape[1]).repeat(len(get_input_channels(window)))
    return _MLP_LAG_DECAY ** th.cat([channel_lags, th.arange(window.length).repeat(window.actions)]).clamp(max=5)
