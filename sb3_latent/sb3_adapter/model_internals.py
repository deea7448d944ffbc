"""Accessors for the private members of SB3's models and policies that the export needs."""

from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs


def get_last_observation(model: BaseAlgorithm) -> Any:
    """Return the latest batch of observations that ``model.env`` returned, or None before the first ``learn()``."""
    return model._last_obs


def get_last_original_observation(model: BaseAlgorithm) -> Any:
    """
    Return the latest batch of observations before ``VecNormalize``.

    Without a ``VecNormalize``, an on-policy model returns None, and an off-policy model the previous step's batch.
    """
    return model._last_original_obs


def predict_deterministic_actions(policy: BasePolicy, observations: PyTorchObs) -> th.Tensor:
    """Return the actions as a tensor, before clipping or rescaling. Unlike ``policy.predict``, this can be traced."""
    return policy._predict(observations, deterministic=True)
