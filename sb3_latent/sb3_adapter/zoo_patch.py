"""The overrides on one RL Zoo ``ExperimentManager``, which make every model that it builds follow its file."""

import copy
import io
from contextlib import redirect_stdout
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.sb3_adapter.dict_n_step_buffer import DictNStepReplayBuffer
from sb3_latent.sb3_adapter.original_observations import patch_original_observations
from sb3_latent.space_utils import get_subspaces


class ZooPatch:
    """Overrides ``create_envs`` and ``_preprocess_action_noise``, Zoo's last step on the hyperparameters."""

    def __init__(self, manager: Any) -> None:
        from rl_zoo3 import ALGOS  # slow to import, and already loaded by the manager

        self._manager = manager
        self._is_off_policy = issubclass(ALGOS[manager.algo], OffPolicyAlgorithm)

    @staticmethod
    def install(manager: Any) -> None:
        """Patch ``manager``. A repeated call replaces the overrides with equivalent ones."""
        patch = ZooPatch(manager)
        vars(manager).update(create_envs=patch.create_envs, _preprocess_action_noise=patch.finalize_hyperparams)

    def create_envs(self, *args: Any, **kwargs: Any) -> VecEnv:
        env = type(self._manager).create_envs(self._manager, *args, **kwargs)
        if self._is_off_policy:
            patch_original_observations(env)
        return env

    def finalize_hyperparams(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        manager = self._manager
        hyperparams = type(manager)._preprocess_action_noise(manager, hyperparams, saved_hyperparams, env)
        if manager.trial_id:  # the stored trial's policy_kwargs have replaced those of the file
            hyperparams["policy_kwargs"] = self._read_policy_kwargs() | hyperparams.get("policy_kwargs", {})
        if all(map(is_image_space, get_subspaces(env.observation_space).values())):
            _select_image_extractor(hyperparams, env.observation_space)
        if self._is_off_policy and isinstance(env.observation_space, spaces.Dict):
            _select_dict_n_step_buffer(hyperparams)
        return _TrialHyperparams(hyperparams) if manager.optimize_hyperparameters else hyperparams

    def _read_policy_kwargs(self) -> dict[str, Any]:
        """Return the evaluated ``policy_kwargs`` of the file, without the values of ``--trial-id``."""
        from rl_zoo3 import exp_manager

        manager = copy.copy(self._manager)
        manager.trial_id = None
        with redirect_stdout(io.StringIO()):
            value = manager.read_hyperparameters()[0].get("policy_kwargs") or {}
        return eval(value, vars(exp_manager).copy()) if isinstance(value, str) else value


def _select_image_extractor(hyperparams: dict[str, Any], observation_space: spaces.Space) -> None:
    """Give our policy classes SB3's CNN, because images alone have no latent. A named extractor or encoder is kept."""
    policy_kwargs = hyperparams.get("policy_kwargs") or {}
    is_latent_policy = getattr(hyperparams["policy"], "__module__", None) == "sb3_latent.policies"
    if is_latent_policy and not policy_kwargs.keys() & {"features_extractor_class", "features_extractor_kwargs"}:
        extractor_class = CombinedExtractor if isinstance(observation_space, spaces.Dict) else NatureCNN
        hyperparams["policy_kwargs"] = policy_kwargs | {"features_extractor_class": extractor_class}


def _select_dict_n_step_buffer(hyperparams: dict[str, Any]) -> None:
    """Move ``n_steps`` from the model, which rejects it for a Dict observation space, to the replay buffer."""
    if hyperparams.get("n_steps", 1) > 1 and hyperparams.get("replay_buffer_class") is None:
        n_step_kwargs = {key: hyperparams[key] for key in ("n_steps", "gamma") if key in hyperparams}
        buffer_kwargs = (hyperparams.get("replay_buffer_kwargs") or {}) | n_step_kwargs
        hyperparams.update(n_steps=1, replay_buffer_class=DictNStepReplayBuffer, replay_buffer_kwargs=buffer_kwargs)


class _TrialHyperparams(dict[str, Any]):
    """Zoo calls ``copy`` and then ``update`` for each trial. Here, ``update`` merges ``policy_kwargs`` by key."""

    def copy(self) -> "_TrialHyperparams":
        return _TrialHyperparams(self)

    def update(self, sampled: dict[str, Any]) -> None:  # type: ignore[override]
        policy_kwargs = (self.get("policy_kwargs") or {}) | sampled.get("policy_kwargs", {})
        super().update(sampled, policy_kwargs=policy_kwargs)
        if self.get("replay_buffer_class") is DictNStepReplayBuffer and "gamma" in sampled:
            self["replay_buffer_kwargs"] = self.get("replay_buffer_kwargs", {}) | {"gamma": sampled["gamma"]}
