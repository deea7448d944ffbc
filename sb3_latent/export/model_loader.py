"""Loads a saved model of any algorithm, and infers the size of its frame stack."""

import json
import zipfile
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import Any

from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import json_to_data

from sb3_latent.export.checkpoint import read_checkpoint_metadata
from sb3_latent.export.zoo_run import read_zoo_hyperparams
from sb3_latent.features.base_extractor import find_extractors
from sb3_latent.space_utils import get_subspaces
from sb3_latent.vec_env.frame_stack import get_frame_count
from sb3_latent.vec_env.normalization import Normalization

# Subclasses of a policy precede their base class. Algorithms with the same policy class predict identically.
ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    "ppo_lstm": RecurrentPPO, "ppo_mask": MaskablePPO, "ppo": PPO, "a2c": A2C, "trpo": TRPO, "dqn": DQN,
    "qrdqn": QRDQN, "sac": SAC, "td3": TD3, "ddpg": DDPG, "tqc": TQC, "crossq": CrossQ, "ars": ARS,
}  # fmt: skip
# The export needs no replay buffer, and HerReplayBuffer would require an environment.
_REPLAY_BUFFER_OVERRIDES: dict[str, Any] = {
    "replay_buffer_class": None, "replay_buffer_kwargs": {}, "buffer_size": 1, "optimize_memory_usage": False,
}  # fmt: skip


def load_model(path: Path, algo: str | None) -> tuple[BaseAlgorithm, Path]:
    """
    Return the model and the path of its zip.

    :param path: A zip, or an RL Zoo run directory, whose final model is loaded.
    :param algo: A key of ``ALGORITHMS``. Inferred from the saved policy class if None.
    """
    if path.is_dir():
        zip_paths = [config.parent.with_name(f"{config.parent.name}.zip") for config in path.glob("*/config.yml")]
        if len(zip_paths) != 1 or not zip_paths[0].is_file():
            raise ValueError(
                f"model={str(path)!r} is not a finished RL Zoo run. Expected a run directory with a final model, "
                "such as logs/dqn/CartPole-v1_1, or a model zip."
            )
        path = zip_paths[0]
    elif not path.exists():
        path = path.with_name(f"{path.name.removesuffix('.zip')}.zip")
    try:
        with zipfile.ZipFile(path) as archive:
            serialized_class = json.loads(archive.read("data"))["policy_class"]
            archive.getinfo("policy.pth")
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(f"{corrupt_member} fails its checksum")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(
            f"model={str(path)!r} is corrupt or not an SB3 model ({error}). Expected a zip written by model.save()."
        ) from error
    if algo is None:
        policy_class = json_to_data(json.dumps({"policy": serialized_class}))["policy"]
        algo = next((name for name in ALGORITHMS if issubclass(policy_class, _get_mlp_policy_class(name))), None)
    if algo not in ALGORITHMS:
        raise ValueError(f"algo must be one of {sorted(ALGORITHMS)} to load {path}, got {algo!r}.")
    custom_objects = deepcopy(_REPLAY_BUFFER_OVERRIDES)  # SB3 modifies replay_buffer_kwargs in place
    return ALGORITHMS[algo].load(path, device="cpu", custom_objects=custom_objects), path


def infer_frame_count(model: BaseAlgorithm, model_path: Path | None, normalization: Normalization) -> int:
    """Return the size of the frame stack, or 1 if neither the model, its files nor ``normalization`` indicate one."""
    if model.env is not None:
        return get_frame_count(model.env)
    frame_counts = [extractor.spec.frame_count for extractor in find_extractors(model.policy)]
    if model_path is not None:
        frame_counts += [
            (read_checkpoint_metadata(model_path) or {}).get("frames", 1),
            int((read_zoo_hyperparams(model_path) or {}).get("frame_stack", 1)),
        ]
    for stage in normalization.stages[:1]:
        subspaces = get_subspaces(model.observation_space)
        frame_counts += [
            prod(subspaces[key].shape or ()) // mean.size
            for key, (mean, _) in stage.moments.items()
            if key in subspaces
        ]
    return max(frame_counts, default=1)


def _get_mlp_policy_class(algo: str) -> type[BasePolicy]:
    return next(policy for alias, policy in ALGORITHMS[algo].policy_aliases.items() if alias.startswith("Mlp"))
