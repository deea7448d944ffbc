"""Builds runs with RL Zoo's ``ExperimentManager``, so that a hyperparameter file has the same effect as in Zoo."""

import argparse
import io
import json
import re
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rl_zoo3 import ALGOS, exp_manager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent import policies
from sb3_latent.comparison.builders.arms import Arm
from sb3_latent.comparison.builders.model_builder import ExperimentBuilder, ExperimentResources
from sb3_latent.comparison.builders.zoo_hyperparams import HyperparamsSource, read_hyperparams, resolve_policy_class
from sb3_latent.comparison.controls import StockExtractor
from sb3_latent.comparison.seeding import EVAL_EPISODES
from sb3_latent.encoder import Encoder
from sb3_latent.env_registry import check_name, find_env
from sb3_latent.pretraining.pretrain import RECIPE_NAMES
from sb3_latent.space_utils import get_space_conversion_hint

_NOISE_WRAPPER = "sb3_latent.GaussianNoiseWrapper"


@dataclass(frozen=True)
class ZooBuilder(ExperimentBuilder):
    """:param hyperparams: The environment's entry in a hyperparameter file, with the arm applied."""

    algo: str
    env_id: str
    hyperparams: dict[str, Any]
    source: HyperparamsSource
    env_kwargs: dict[str, Any]
    n_timesteps: int
    device: str

    @staticmethod
    def from_arm(
        arm: Arm,
        algo: str,
        env_id: str,
        conf_file: str | None,
        overrides: dict[str, Any],
        env_kwargs: dict[str, Any],
        n_timesteps: int | None,
        noise: Any,
        device: str = "cpu",
    ) -> "ZooBuilder":
        check_name("algorithm", algo, ALGOS)
        env_id = find_env(env_id).id
        overrides = {**overrides, **({"n_timesteps": n_timesteps} if n_timesteps else {})}
        hyperparams, source = read_hyperparams(algo, env_id, arm.conf_file or conf_file, overrides)
        if noise is not None:
            _set_noise(hyperparams, noise)
        _apply_arm(hyperparams, arm, algo, source)
        hyperparams["n_timesteps"] = int(hyperparams["n_timesteps"])
        return ZooBuilder(algo, env_id, hyperparams, source, env_kwargs, hyperparams["n_timesteps"], device)

    def _create_manager(self, seed: int, temporary_directory: str) -> exp_manager.ExperimentManager:
        empty_config = Path(temporary_directory, "empty.yml")  # Zoo requires a file; all values are overrides
        empty_config.write_text(json.dumps({self.env_id: {}}), encoding="utf-8")
        return exp_manager.ExperimentManager(
            argparse.Namespace(), self.algo, self.env_id, temporary_directory, eval_freq=0,
            hyperparams=deepcopy(self.hyperparams), env_kwargs=self.env_kwargs, seed=seed, log_interval=-2, verbose=0,
            config=str(empty_config), device=self.device,
        )  # fmt: skip

    def build_resources(self, seed: int, temporary_directory: str) -> ExperimentResources:
        manager = self._create_manager(seed, temporary_directory)
        with redirect_stdout(io.StringIO()):
            experiment = manager.setup_experiment()
            manager.eval_env_kwargs = manager.env_kwargs  # otherwise Zoo omits the file's env_kwargs
            eval_env = manager.create_envs(EVAL_EPISODES, eval_env=True)
        assert experiment is not None
        model = experiment[0]

        def learn(callback: BaseCallback) -> None:
            manager.callbacks.append(callback)
            manager.learn(model)

        return ExperimentResources(model, eval_env, learn)

    def build_env(self, temporary_directory: str) -> VecEnv:
        resources = self.build_resources(0, temporary_directory)
        resources.eval_env.close()
        assert resources.model.env is not None
        return resources.model.env

    def get_declared_settings(self) -> dict[str, Any]:
        return self.hyperparams

    def get_task(self, resources: ExperimentResources) -> dict[str, Any]:
        env_kwargs = self.env_kwargs or self.hyperparams.get("env_kwargs", {})
        noise = [wrapper for wrapper in _get_env_wrappers(self.hyperparams) if _is_noise_wrapper(wrapper)]
        return {"algo": self.algo, "env": self.env_id, "env_kwargs": env_kwargs, "noise": noise}

    def format_build_error(self, error: Exception) -> str:
        """Zoo's errors rarely name a key, so search for one whose value contains the name that ``error`` quotes."""
        message = super().format_build_error(error)
        if isinstance(error, NotImplementedError) and "observation space" in message:
            space = find_env(self.env_id).make(**self.env_kwargs).observation_space
            hint = get_space_conversion_hint(space)
            return f"{message}. {hint} Add the wrapper to env_wrapper in the hyperparameter file."
        quoted_names = re.findall(r"'([\w.]+)'", str(error))  # the last one is the missing attribute or argument
        for key, value in self.hyperparams.items():
            if quoted_names and re.search(rf"\b{re.escape(quoted_names[-1])}\b", repr(value)):
                return f"{self.source.format_location(key)}: {message}"
        overrides = f" and hyperparams {sorted(self.source.overridden_keys)}" if self.source.overridden_keys else ""
        return f"With {self.source.path}{overrides}: {message}"


def _get_env_wrappers(hyperparams: dict[str, Any]) -> list[Any]:
    wrappers = hyperparams.get("env_wrapper") or []
    return wrappers if isinstance(wrappers, list) else [wrappers]


def _is_noise_wrapper(wrapper: Any) -> bool:
    name = next(iter(wrapper)) if isinstance(wrapper, dict) else wrapper
    return str(getattr(name, "__name__", name)).endswith("GaussianNoiseWrapper")


def _set_noise(hyperparams: dict[str, Any], std: Any) -> None:
    """Replace the noise wrappers in ``hyperparams``. If there are none, add one as the innermost wrapper."""
    wrappers = _get_env_wrappers(hyperparams)
    noise_index = next((index for index, wrapper in enumerate(wrappers) if _is_noise_wrapper(wrapper)), 0)
    hyperparams["env_wrapper"] = [wrapper for wrapper in wrappers if not _is_noise_wrapper(wrapper)]
    if not isinstance(std, dict):
        std = np.squeeze(std).tolist()
    if std != 0:
        hyperparams["env_wrapper"].insert(noise_index, {_NOISE_WRAPPER: {"std": std, "clip": False}})


def _apply_arm(hyperparams: dict[str, Any], arm: Arm, algo: str, source: HyperparamsSource) -> None:
    with source.locate_errors("policy_kwargs"):
        policy_kwargs = hyperparams["policy_kwargs"] = arm.build_policy_kwargs(hyperparams["policy_kwargs"])
        extractor_kwargs = policy_kwargs.get("features_extractor_kwargs") or {}
        encoder = extractor_kwargs.get("encoder")
        if isinstance(encoder, str | Path) and encoder not in RECIPE_NAMES:
            extractor_kwargs["encoder"] = Encoder.load(encoder)  # remote workers may not have the file
    with source.locate_errors("policy"):
        policy_class = resolve_policy_class(algo, hyperparams["policy"])
    if arm.keeps_extractor:
        return
    if policies.supplies_extractor(policy_class):
        policy_kwargs.setdefault("features_extractor_class", StockExtractor)
    elif algo == "ars" and arm.extractor_class is not None:  # the stock ARS policies accept no extractor
        hyperparams["policy"] = f"{policies.__name__}.Latent{policy_class.__name__}"
