"""``RescaleAction`` in an exported file: maps the policy's action to the plant's bounds."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_latent.export.verification import InferenceFunction


class RescaledActionModule(nn.Module):
    """
    Rescales the first output of ``module`` from ``action_space`` to ``bounds``. The state keeps the policy's action.

    :param bounds: The plant's ``[low, high]``.
    """

    def __init__(self, module: nn.Module, action_space: Any, bounds: list[Any]) -> None:
        super().__init__()
        self.module, self._action_space, self._bounds = module, action_space, bounds
        self.eval()

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, ...]:
        outputs = self.module(*inputs)
        action, *other_outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        policy_low, policy_high, low, high = (
            th.tensor(bound, dtype=th.float32)
            for bound in (self._action_space.low, self._action_space.high, *self._bounds)
        )
        fraction = (action - policy_low) / (policy_high - policy_low)
        return low * (1 - fraction) + high * fraction, *other_outputs  # this form is exact at both bounds


def invert_rescaling(run_onnx: InferenceFunction, action_space: spaces.Space, bounds: list[Any]) -> InferenceFunction:
    """Return ``run_onnx`` with its action mapped back to ``action_space`` by Gymnasium's own wrapper."""
    env: gym.Env = gym.Env()
    env.action_space = action_space
    low, high = np.array(bounds, action_space.dtype)
    inverse_wrapper: gym.ActionWrapper = gym.wrappers.RescaleAction(env, low, high)

    def run_and_invert(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        action, *other_outputs = run_onnx(inputs)
        return [inverse_wrapper.action(action), *other_outputs]

    return run_and_invert
