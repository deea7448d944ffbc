"""A trained policy as one torch module that maps raw observations to the deterministic action."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_latent.sb3_adapter.model_internals import predict_deterministic_actions
from sb3_latent.space_utils import Subspaces, get_subspaces
from sb3_latent.vec_env.normalization import Normalization, NormalizerStatistics

MASK_INPUT = "action_masks"

# By observation key: the (mean, std, clip) of each normalizer, innermost first.
NormalizerParameters = dict[Any, list[tuple[np.ndarray, np.ndarray, float]]]


def get_input_name(key: str | None) -> str:
    return "observation" if key is None else key


class DeterministicPolicyModule(nn.Module):
    """Takes one tensor for each of ``input_subspaces``, followed by MaskablePPO's mask if ``mask_size`` is not 0."""

    def __init__(self, model: BaseAlgorithm, normalization: Normalization) -> None:
        super().__init__()
        self.policy: Any = _copy_policy_to_cpu(getattr(model.policy, "_orig_mod", model.policy))  # unwrap th.compile
        self.input_subspaces, self._normalization = get_subspaces(model.observation_space), normalization
        if reserved_keys := self.input_subspaces.keys() & {"action", MASK_INPUT}:
            raise ValueError(
                f"model.observation_space has the key {reserved_keys.pop()!r}, which the ONNX file reserves. "
                f"Expected keys other than 'action' and {MASK_INPUT!r}."
            )
        self.normalizers = _get_normalizer_parameters(normalization.stages, self.input_subspaces)
        is_maskable = isinstance(self.policy, MaskableActorCriticPolicy)
        self.mask_size: int = self.policy.action_net.out_features if is_maskable else 0
        lstm = self.policy.lstm_actor if isinstance(self.policy, RecurrentActorCriticPolicy) else None
        self.lstm_state_size: int = 2 * lstm.num_layers * lstm.hidden_size if lstm else 0
        self.eval()

    def split_normalizers(self, frame_subspaces: Subspaces) -> tuple[NormalizerParameters, NormalizerParameters]:
        """Return the normalizers that apply to each frame before stacking, and those that apply to the stack."""
        stages = self._normalization.stages
        inner_count = sum(stage.matches_shapes(frame_subspaces) for stage in stages)
        return (
            _get_normalizer_parameters(stages[:inner_count], frame_subspaces),
            _get_normalizer_parameters(stages[inner_count:], self.input_subspaces),
        )

    def forward(self, *inputs: th.Tensor) -> th.Tensor:
        observations = normalize_observations(dict(zip(self.input_subspaces, inputs, strict=False)), self.normalizers)
        action, _ = self.predict_action(observations, inputs[-1] if self.mask_size else None, None)
        return mask_non_finite_actions(compute_finite_mask(inputs), action)

    def predict_action(
        self, observations_by_key: dict[Any, th.Tensor], action_mask: th.Tensor | None, lstm_state: Any
    ) -> tuple[th.Tensor, Any]:
        """Return the deterministic action for normalized observations, and the next LSTM state."""
        observations, policy = observations_by_key.get(None, observations_by_key), self.policy
        if hasattr(getattr(policy, "actor", None), "get_action_dist_params"):  # SAC, TQC and CrossQ
            action = policy.actor.get_action_dist_params(observations)[0].tanh()
        elif not isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
            action = predict_deterministic_actions(policy, observations)
        else:
            features: Any = policy.extract_features(observations)
            features = features if policy.share_features_extractor else features[0]
            if self.lstm_state_size:
                features, lstm_state = _step_lstm(self.policy.lstm_actor, features, lstm_state)
            action = self._compute_mode(policy.action_net(policy.mlp_extractor.forward_actor(features)), action_mask)
        return self._map_to_action_space(action), lstm_state

    def _map_to_action_space(self, action: th.Tensor) -> th.Tensor:
        space = self.policy.action_space
        action = action.reshape(action.shape[0], *space.shape)
        if not isinstance(space, spaces.Box):
            return action
        low, high = th.tensor(space.low, dtype=th.float32), th.tensor(space.high, dtype=th.float32)
        return low + (action + 1) / 2 * (high - low) if self.policy.squash_output else action.maximum(low).minimum(high)

    def _compute_mode(self, output: th.Tensor, action_mask: th.Tensor | None) -> th.Tensor:
        """Compute the action distribution's mode from ``action_net``'s output. torch.distributions does not export."""
        policy = self.policy
        space = policy.action_space
        if isinstance(space, spaces.Box):
            return output.tanh() if policy.squash_output else output
        if action_mask is not None:
            output = output.where(action_mask, -1e8)
        elif isinstance(space, spaces.MultiBinary):
            return (output > 0).long()
        if isinstance(space, spaces.MultiDiscrete):
            logit_counts = space.nvec.tolist()
        else:  # in MaskablePPO, each binary action has two logits
            logit_counts = 2 if isinstance(space, spaces.MultiBinary) else output.shape[1]
        return th.stack([logits.argmax(dim=1) for logits in output.split(logit_counts, dim=1)], dim=1)


def _get_normalizer_parameters(stages: Sequence[NormalizerStatistics], subspaces: Subspaces) -> NormalizerParameters:
    return {
        key: [(*moments, stage.clip) for stage in stages if (moments := stage.get_mean_and_std(key, subspace))]
        for key, subspace in subspaces.items()
    }


def normalize_observations(
    observations: dict[Any, th.Tensor], normalizers: NormalizerParameters
) -> dict[Any, th.Tensor]:
    values = dict(observations)
    for key in normalizers:
        for mean, std, clip in normalizers[key]:
            # In float64, like VecNormalize: float32 would lose a small deviation from a large mean.
            values[key] = ((values[key].double() - th.tensor(mean)) / th.tensor(std)).float().clamp(-clip, clip)
    return values


def compute_finite_mask(inputs: Sequence[th.Tensor]) -> th.Tensor:
    """Return, for each row of the batch, whether all values in ``inputs`` are finite."""
    counts = [(~tensor.float().isfinite()).float().reshape(tensor.shape[0], -1).sum(dim=1) for tensor in inputs]
    return sum(counts[1:], counts[0]) == 0


def mask_non_finite_actions(is_finite: th.Tensor, action: th.Tensor) -> th.Tensor:
    """Set ``action`` to NaN, or -1 if discrete, where ``is_finite`` is False. Clipping and argmax would hide it."""
    return action.masked_fill(
        ~is_finite.reshape(-1, *[1] * (action.dim() - 1)), th.nan if action.is_floating_point() else -1
    )


def _step_lstm(lstm: nn.LSTM, inputs: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """
    Return the output and the next state of ``lstm``, whose ``forward`` does not export with a dynamic batch size.

    :param state: The hidden state and the cell state of each layer, concatenated.
    """
    states, next_states = state.split(lstm.hidden_size, dim=1), []
    for layer in range(lstm.num_layers):
        gates = sum(
            nn.functional.linear(
                values, getattr(lstm, f"weight_{kind}_l{layer}"), getattr(lstm, f"bias_{kind}_l{layer}", None)
            )
            for kind, values in (("ih", inputs), ("hh", states[2 * layer]))
        )
        input_gate, forget_gate, cell_gate, output_gate = th.chunk(gates, 4, dim=1)  # type: ignore[arg-type]
        cell = forget_gate.sigmoid() * states[2 * layer + 1] + input_gate.sigmoid() * cell_gate.tanh()
        inputs = output_gate.sigmoid() * cell.tanh()
        next_states += [inputs, cell]
    return inputs, th.cat(next_states, dim=1)


def _copy_policy_to_cpu(policy: nn.Module) -> Any:
    # Distributions reference non-leaf tensors of the last training step, which deepcopy rejects. They are not needed.
    distributions = [vars(module)["action_dist"] for module in policy.modules() if "action_dist" in vars(module)]
    return deepcopy(policy, {id(distribution): None for distribution in distributions}).cpu()
