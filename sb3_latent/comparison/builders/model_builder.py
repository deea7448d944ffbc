"""Builders of a run's model and environments. They are self-contained, so they can be sent to another machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.comparison.seeding import MAX_ENVS
from sb3_latent.encoder import Encoder
from sb3_latent.features.base_extractor import find_extractors
from sb3_latent.pretraining.autoencoder.recipes import RECIPES
from sb3_latent.pretraining.observer import fit as observer

ModelFactory = Callable[[dict[str, Any], int], BaseAlgorithm]


@dataclass(frozen=True)
class ExperimentResources:
    """An untrained model, a separate evaluation environment, and the function that trains the model."""

    model: BaseAlgorithm
    eval_env: VecEnv
    learn: Callable[[BaseCallback], Any]

    def __post_init__(self) -> None:
        if self.model.n_envs > MAX_ENVS:
            raise ValueError(f"n_envs must be at most {MAX_ENVS:,}, got {self.model.n_envs:,}.")

    def get_encoder(self) -> Encoder | None:
        return next((extractor.encoder for extractor in find_extractors(self.model.policy)), None)

    def get_encoder_settings(self) -> dict[str, Any] | None:
        """Identify the encoder by its recipe's revision, because its weights differ slightly between machines."""
        if (encoder := self.get_encoder()) is None:
            return None
        # A default recipe has the name of its network.
        recipe = self.model.policy.features_extractor_kwargs.get("encoder") or encoder.network
        revision = RECIPES[recipe].revision if isinstance(recipe, str) and recipe in RECIPES else None
        revision = observer.REVISION if recipe == observer.OBSERVER else revision
        return {"network": encoder.network, "latent_dim": encoder.latent_dim, "revision": revision}

    def close(self) -> None:
        self.eval_env.close()
        if self.model.env is not None:
            self.model.env.close()


class ExperimentBuilder(ABC):
    n_timesteps: int

    @abstractmethod
    def build_resources(self, seed: int, temporary_directory: str) -> ExperimentResources:
        """:param temporary_directory: A directory that exists until the run ends."""

    @abstractmethod
    def build_env(self, temporary_directory: str) -> VecEnv:
        """Return an environment with the training environment's wrappers."""

    @abstractmethod
    def get_declared_settings(self) -> dict[str, Any]:
        """Return the settings that affect the results and cannot be read from the built model."""

    @abstractmethod
    def get_task(self, resources: ExperimentResources) -> dict[str, Any]:
        """Return the settings that must be equal in all arms, including the keys ``algo`` and ``env``."""

    def format_build_error(self, error: Exception) -> str:
        """Return a message for an ``error`` that ``build_resources`` raised."""
        return f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class FunctionBuilder(ExperimentBuilder):
    """Builds the model with a user-supplied function."""

    build_model: ModelFactory
    policy_kwargs: dict[str, Any]
    n_timesteps: int

    def build_resources(self, seed: int, temporary_directory: str) -> ExperimentResources:
        eval_env = self.build_env(temporary_directory)
        model = self.build_model(deepcopy(self.policy_kwargs), seed)
        if model.env is None or _unwrap_env(eval_env) is _unwrap_env(model.env):
            raise ValueError("algo must create a new environment on each call, got the same one twice or None.")
        expected_class = self.policy_kwargs.get("features_extractor_class")
        if expected_class is not None and model.policy.features_extractor_class is not expected_class:
            raise ValueError(
                f"algo must pass its policy_kwargs to the model: expected the extractor {expected_class.__name__}, "
                f"got {model.policy.features_extractor_class.__name__}."
            )
        if model.seed != seed:
            raise ValueError(f"algo must pass its seed to the model: expected seed={seed}, got {model.seed}.")
        return ExperimentResources(model, eval_env, lambda callback: model.learn(self.n_timesteps, callback))

    def build_env(self, temporary_directory: str) -> VecEnv:
        """Build a second model, which is the only way to obtain another environment with the same wrappers."""
        if (env := self.build_model(deepcopy(self.policy_kwargs), MAX_ENVS).get_env()) is None:
            raise ValueError("algo must return a model with an environment, got env=None.")
        return env

    def get_declared_settings(self) -> dict[str, Any]:
        return {"n_timesteps": self.n_timesteps}

    def get_task(self, resources: ExperimentResources) -> dict[str, Any]:
        env_spec = resources.eval_env.get_attr("spec", 0)[0]
        env_name = env_spec.id if env_spec else type(resources.eval_env.get_attr("unwrapped", 0)[0]).__name__
        return {"algo": type(resources.model).__name__.lower(), "env": env_name}


def _unwrap_env(env: VecEnv) -> Any:
    """Return the first unwrapped Gymnasium environment if it is in this process, otherwise the unwrapped VecEnv."""
    base_env = env.unwrapped
    return base_env.envs[0].unwrapped if hasattr(base_env, "envs") else base_env
