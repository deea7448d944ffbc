"""Checkpoints whose zip records normalization statistics and wrappers, so that a stock model exports by itself."""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.vec_env.frame_stack import get_frame_count
from sb3_latent.vec_env.normalization import Normalization
from sb3_latent.vec_env.wrapper_description import describe_wrappers

MODEL_FILE = "best_model.zip"
# A zip member instead of a model attribute, so that SB3 drops it when the model is trained further and saved again.
_METADATA_FILE = "sb3_latent.json"


def create_checkpoint(model: BaseAlgorithm) -> dict[str, bytes]:
    """Return the contents, by file name, of the model's zip and of its ``VecNormalize`` pickle, if it has one."""
    assert model.env is not None
    model.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer, "a") as archive:
        record = {
            "normalization": Normalization.from_env(model.env).to_record(),
            "frames": get_frame_count(model.env),
            "wrappers": describe_wrappers(model.env),
        }
        archive.writestr(_METADATA_FILE, json.dumps(record))
    normalizer = model.get_vec_normalize_env()
    return {MODEL_FILE: buffer.getvalue(), **({"vecnormalize.pkl": pickle.dumps(normalizer)} if normalizer else {})}


def read_checkpoint_metadata(model_path: Path) -> dict[str, Any] | None:
    """Return the record that ``create_checkpoint`` stored, or None for any other zip."""
    with zipfile.ZipFile(model_path) as archive:
        return json.loads(archive.read(_METADATA_FILE)) if _METADATA_FILE in archive.namelist() else None
