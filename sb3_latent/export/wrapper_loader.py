"""Finds the wrappers that a model was trained with: in its environment, its zip, or its RL Zoo run."""

from collections.abc import Collection
from pathlib import Path

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.export.checkpoint import read_checkpoint_metadata
from sb3_latent.export.zoo_run import describe_zoo_wrappers, read_zoo_hyperparams
from sb3_latent.sb3_adapter.spec_store import STORE_ATTRIBUTE
from sb3_latent.vec_env.wrapper_description import (
    WrapperChain,
    describe_wrappers,
    parse_chains,
)
from sb3_latent.wrapper_chain import is_closed


def load_wrapper_chains(
    model: BaseAlgorithm, model_path: Path | None, external_wrappers: Collection[str]
) -> list[WrapperChain]:
    """
    Return every chain that ``model`` recorded or is attached to. A stock zip has none.

    :param model_path: The zip that ``model`` was loaded from, if any.
    :param external_wrappers: The argument of ``export_onnx``.
    """
    candidates = [
        getattr(model, STORE_ATTRIBUTE, {}).get("wrappers"),
        model.env and describe_wrappers(model.env),
        model_path and (read_checkpoint_metadata(model_path) or {}).get("wrappers"),
    ]
    descriptions = [description for description in candidates if isinstance(description, dict)]
    complete_descriptions = [description for description in descriptions if description["is_complete"]]
    if not complete_descriptions:
        if model_path is not None and (hyperparams := read_zoo_hyperparams(model_path)) is not None:
            return [describe_zoo_wrappers(hyperparams)]
        is_continuous = isinstance(model.action_space, spaces.Box)
        if is_closed(model.env) and is_continuous and "SubprocVecEnv" not in external_wrappers:
            raise ValueError(
                "model.env is a closed SubprocVecEnv, so the export cannot determine whether its wrappers rescale "
                "actions. Export before env.close(), or pass external_wrappers=['SubprocVecEnv'] if it has no "
                "wrapper that changes actions or observations, or if you apply them yourself."
            )
    return [chain for description in complete_descriptions or descriptions for chain in parse_chains(description)]
