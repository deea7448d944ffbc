"""Loads a model's normalization statistics: those that it recorded, or a file that verifiably belongs to it."""

import pickle
from pathlib import Path
from typing import Any, Literal

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_latent.export.checkpoint import read_checkpoint_metadata
from sb3_latent.export.zoo_run import describe_zoo_wrappers, read_zoo_hyperparams
from sb3_latent.features.base_extractor import find_extractors
from sb3_latent.file_io import PathLike
from sb3_latent.sb3_adapter.model_internals import get_last_observation, get_last_original_observation
from sb3_latent.sb3_adapter.spec_store import STORE_ATTRIBUTE
from sb3_latent.vec_env.normalization import Normalization
from sb3_latent.vec_env.wrapper_description import NORMALIZER_KINDS

VecNormalizeSource = VecNormalize | PathLike | Literal[False] | None


def load_normalization(
    model: BaseAlgorithm, model_path: Path | None, vec_normalize: VecNormalizeSource
) -> Normalization:
    """
    Return the statistics that ``model`` was trained with. Raise ValueError if they cannot be determined.

    :param model_path: The zip that ``model`` was loaded from, if any.
    :param vec_normalize: The argument of ``export_onnx``. Unless None, it overrides all other sources.
    """
    if vec_normalize is False:
        return Normalization()
    if isinstance(vec_normalize, VecNormalize):
        if vec_normalize.venv is None:
            return Normalization.from_normalizers([vec_normalize])
        return _require_known_statistics(Normalization.from_env(vec_normalize))
    if vec_normalize is not None:
        return Normalization.from_normalizers([_load_trusted_normalizer(Path(vec_normalize))])
    for extractor in find_extractors(model.policy):
        if not (recorded := extractor.tracker.get_statistics()).is_partial:
            return _require_known_statistics(recorded)
    if model_path is not None and (metadata := read_checkpoint_metadata(model_path)):
        return _require_known_statistics(Normalization.from_record(metadata["normalization"]))
    if model.env is not None and (env_normalization := Normalization.from_env(model.env)).is_active:
        return _require_known_statistics(env_normalization)
    return _load_from_adjacent_files(model, model_path)


def _require_known_statistics(normalization: Normalization) -> Normalization:
    if normalization.unknown_reason:
        raise ValueError(
            f"{normalization.unknown_reason} Or pass vec_normalize=False to export a policy for normalized inputs."
        )
    return normalization


def _load_from_adjacent_files(model: BaseAlgorithm, model_path: Path | None) -> Normalization:
    was_normalized = _was_normalized(model, model_path)
    if was_normalized is False:
        return Normalization()
    paths = [*model_path.parent.glob("*.pkl"), *model_path.parent.glob("*/vecnormalize.pkl")] if model_path else []
    candidates = {path: loaded for path in sorted(paths) if (loaded := _load_untrusted_normalizer(path)) is not None}
    for path, normalizer in candidates.items():
        assert model_path is not None
        if _reproduces_last_observation(normalizer, model) or _is_saved_pair(path, model_path, model):
            return Normalization.from_normalizers([normalizer])
    reason = (
        f"none of {list(map(str, candidates))} matches its statistics" if candidates else "no statistics were found"
    )
    raise ValueError(
        f"vec_normalize is None, but the model {'was' if was_normalized else 'may have been'} trained under "
        f"VecNormalize and {reason}. Pass the statistics file as vec_normalize (--vec-normalize), "
        "or False (--not-normalized) if observations were not normalized."
    )


def _was_normalized(model: BaseAlgorithm, model_path: Path | None) -> bool | None:
    """Return whether ``model`` was trained under ``VecNormalize``, or None if nothing records that."""
    recorded_flag = getattr(model, STORE_ATTRIBUTE, {}).get("version_1", {}).get("normalized")
    if recorded_flag is not None:
        return recorded_flag
    # load() clears the last observation, so a loaded model has not run on the environment that it was given.
    if model.env is not None and (get_last_observation(model) is not None or not model.num_timesteps):
        return False  # model.env has no normalizer
    if model_path is not None and (hyperparams := read_zoo_hyperparams(model_path)) is not None:
        if str(hyperparams.get("normalize", "false")).lower() != "false":
            return True
        if not any(wrapper.kind in NORMALIZER_KINDS for wrapper in describe_zoo_wrappers(hyperparams)):
            return False
    return None


def _to_dict(observations: Any) -> dict[Any, np.ndarray]:
    return observations if isinstance(observations, dict) else {None: observations}


def _reproduces_last_observation(normalizer: VecNormalize, model: BaseAlgorithm) -> bool:
    """Return whether ``normalizer`` maps a stored raw observation exactly to the last observation of ``model``."""
    if get_last_observation(model) is None:
        return False
    expected = _to_dict(get_last_observation(model))
    for raw_observation in (vars(normalizer).get("old_obs"), get_last_original_observation(model)):
        try:
            actual = _to_dict(normalizer.normalize_obs(raw_observation)) if raw_observation is not None else {}
            # In a frame stack, the newest frame is last.
            matches = [np.array_equal(expected[key][..., -frame.shape[-1] :], frame) for key, frame in actual.items()]
        except (ValueError, KeyError, AssertionError, TypeError):  # statistics of another observation space
            continue
        # Other statistics could produce the same zeros and clipped values.
        is_conclusive = any(((np.abs(frame) < normalizer.clip_obs) & (frame != 0)).any() for frame in actual.values())
        if matches and all(matches) and is_conclusive:
            return True
    return False


def _is_saved_pair(statistics_path: Path, model_path: Path, model: BaseAlgorithm) -> bool:
    """Return whether the paths match a pair that ``CheckpointCallback`` writes, or RL Zoo at the end of a run."""
    if not isinstance(model, OffPolicyAlgorithm) and get_last_original_observation(model) is None:
        return False  # the model had no VecNormalize, so the file is from an earlier run
    prefix = model_path.stem.removesuffix(f"_{model.num_timesteps}_steps")
    checkpoint_path = model_path.with_name(f"{prefix}_vecnormalize_{model.num_timesteps}_steps.pkl")
    return statistics_path in (model_path.with_suffix("") / "vecnormalize.pkl", checkpoint_path)


class _RestrictedUnpickler(pickle.Unpickler):
    """Allows only the classes that a pickled ``VecNormalize`` contains."""

    _ALLOWED_MODULES = (
        "gymnasium.spaces.",
        "stable_baselines3.common.running_mean_std",
        "sb3_latent.window",
        VecNormalize.__module__,
    )
    _ALLOWED_NUMPY_NAMES = (
        "dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer",
        "__generator_ctor", "__bit_generator_ctor", "PCG64", "SeedSequence", "__pyx_unpickle_SeedSequence",
    )  # fmt: skip

    def find_class(self, module: str, name: str) -> Any:
        is_allowed_numpy_name = module.split(".")[0] == "numpy" and name in self._ALLOWED_NUMPY_NAMES
        if is_allowed_numpy_name or (module, name) == ("collections", "OrderedDict"):
            return super().find_class(module, name)
        if module.startswith(self._ALLOWED_MODULES) and name.isidentifier():
            attribute = super().find_class(module, name)
            if isinstance(attribute, type) and attribute.__module__ == module:
                return attribute
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a VecNormalize pickle.")


def _load_untrusted_normalizer(path: Path) -> VecNormalize | None:
    """Load a file that the user did not specify. Return None unless it contains a ``VecNormalize``."""
    try:
        with path.open("rb") as file:
            loaded = _RestrictedUnpickler(file).load()
    except Exception:  # an unrelated or corrupt pickle can raise anything
        return None
    return loaded if isinstance(loaded, VecNormalize) else None


def _load_trusted_normalizer(path: Path) -> VecNormalize:
    """Load the file that the user passed as ``vec_normalize``."""
    try:
        loaded: Any = pickle.loads(path.read_bytes())  # VecNormalize.load requires an environment
    except (pickle.UnpicklingError, EOFError):
        loaded = None
    if not isinstance(loaded, VecNormalize):
        raise ValueError(
            f"vec_normalize={str(path)!r} is corrupt or contains another object. "
            "Expected a file written by VecNormalize.save()."
        )
    return loaded
