"""The observation normalizers between an environment and its agent, and snapshots of their statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_latent.space_utils import Subspaces, get_flat_sizes
from sb3_latent.window import HistoryBox
from sb3_latent.wrapper_chain import get_wrapper_chain, is_closed

Normalizer = VecNormalize | NormalizeObservation

_MISMATCH_HINT = "Use this model's own statistics, and put no wrapper but VecFrameStack around the normalizer."


class UnknownUnitsError(ValueError):
    """The normalization of an observation cannot be inverted."""


def find_normalizers(env: VecEnv) -> list[Normalizer]:
    """Return the wrappers that may normalize the observations of ``env``, innermost first."""
    base_env, *wrappers = get_wrapper_chain(env)
    vec_normalizers: list[Normalizer] = [wrapper for wrapper in wrappers if isinstance(wrapper, VecNormalize)]
    if isinstance(base_env, DummyVecEnv):
        first_chain, *other_chains = (
            [wrapper for wrapper in get_wrapper_chain(sub_env) if isinstance(wrapper, NormalizeObservation)]
            for sub_env in base_env.envs
        )
        can_diverge = other_chains and any(normalizer.update_running_mean for normalizer in first_chain)
        fingerprint = compute_fingerprint(first_chain)
        if not can_diverge and all(compute_fingerprint(chain) == fingerprint for chain in other_chains):
            return [*first_chain, *vec_normalizers]
    elif not _wraps_normalize_observation(base_env):
        return vec_normalizers
    raise UnknownUnitsError(
        "Gymnasium's NormalizeObservation keeps separate statistics in each copy of the environment, or in another "
        "process, so the physical values of an observation cannot be known. Use SB3's VecNormalize in its place."
    )


def _wraps_normalize_observation(env: Any) -> bool:
    try:
        return not is_closed(env) and any(env.env_is_wrapped(NormalizeObservation))
    except (AttributeError, NotImplementedError):  # a simulator such as EnvPool has no Gymnasium wrappers
        return False


def _get_running_statistics(normalizer: Normalizer) -> dict[Any, Any]:
    if not getattr(normalizer, "norm_obs", True):
        return {}
    return normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}


def compute_fingerprint(normalizers: Sequence[Normalizer]) -> list[bytes]:
    """Return a cheap value that changes whenever the statistics change."""
    return [
        running.mean.tobytes() + running.var.tobytes()
        for normalizer in normalizers
        for running in _get_running_statistics(normalizer).values()
    ]


@dataclass(frozen=True, eq=False)
class NormalizerStatistics:
    """
    A snapshot of one normalizer.

    :param moments: The mean and the variance of each normalized subspace, by key.
    """

    moments: dict[Any, tuple[np.ndarray, np.ndarray]]
    epsilon: float
    clip: float

    @staticmethod
    def from_normalizer(normalizer: Normalizer) -> "NormalizerStatistics":
        moments = {
            key: (np.array(running.mean, float), np.array(running.var, float))
            for key, running in _get_running_statistics(normalizer).items()
        }
        return NormalizerStatistics(moments, float(normalizer.epsilon), float(getattr(normalizer, "clip_obs", np.inf)))

    def get_mean_and_std(self, key: Any, subspace: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the statistics in the shape of ``subspace``, or None if ``key`` is not normalized."""
        if (key is None) != (None in self.moments):
            raise UnknownUnitsError(
                f"The normalizer's statistics have the keys {list(self.moments)} and the observation has {key!r}: "
                f"only one of them is a Dict. {_MISMATCH_HINT}"
            )
        if key not in self.moments:
            return None
        (mean, variance), shape = self.moments[key], subspace.shape or ()
        std = np.sqrt(variance + self.epsilon)
        if mean.shape == shape:
            return mean, std
        if isinstance(subspace, HistoryBox) or mean.ndim != len(shape) or np.mod(shape, mean.shape).any():
            raise UnknownUnitsError(
                f"The normalizer's statistics have shape {mean.shape} and the observation has {shape}. {_MISMATCH_HINT}"
            )
        repetitions = np.floor_divide(shape, mean.shape)  # VecFrameStack wraps VecNormalize in RL Zoo
        return np.tile(mean, repetitions), np.tile(std, repetitions)

    def matches_shapes(self, subspaces: Subspaces) -> bool:
        """Return whether the statistics have the shapes of ``subspaces``, as opposed to stacks of them."""
        return all(mean.shape == subspaces[key].shape for key, (mean, _) in self.moments.items() if key in subspaces)

    def to_vec_normalize(self, key: Any) -> VecNormalize:
        """Return a ``VecNormalize`` for one subspace. Like an unpickled one, it has no environment."""
        normalizer: Any = VecNormalize.__new__(VecNormalize)
        normalizer.norm_obs, normalizer.epsilon, normalizer.clip_obs = True, self.epsilon, self.clip
        normalizer.obs_rms = RunningMeanStd()
        normalizer.obs_rms.mean, normalizer.obs_rms.var = self.moments[key]
        return normalizer

    def to_record(self) -> dict[str, Any]:
        moments = [[key, mean.tolist(), variance.tolist()] for key, (mean, variance) in self.moments.items()]
        return {"moments": moments, "epsilon": self.epsilon, "clip": self.clip}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "NormalizerStatistics":
        moments = {key: (np.array(mean), np.array(variance)) for key, mean, variance in record["moments"]}
        return NormalizerStatistics(moments, record["epsilon"], record["clip"])


@dataclass(frozen=True, eq=False)
class Normalization:
    """
    A snapshot of all normalizers of an environment.

    :param stages: The statistics of each normalizer, innermost first. Empty if observations are not normalized.
    :param unknown_reason: Why the statistics cannot be determined, or None if they can.
    :param is_partial: ``stages`` suffices to invert the normalization for an encoder, but may be incomplete.
    """

    stages: tuple[NormalizerStatistics, ...] = ()
    unknown_reason: str | None = None
    is_partial: bool = False

    @staticmethod
    def from_normalizers(normalizers: Sequence[Normalizer]) -> "Normalization":
        return Normalization(
            tuple(map(NormalizerStatistics.from_normalizer, filter(_get_running_statistics, normalizers)))
        )

    @staticmethod
    def from_env(env: VecEnv) -> "Normalization":
        try:
            return Normalization.from_normalizers(find_normalizers(env))
        except UnknownUnitsError as error:
            return Normalization(unknown_reason=str(error))

    @property
    def is_active(self) -> bool:
        return bool(self.stages or self.unknown_reason)

    @property
    def has_seen_data(self) -> bool:
        return any(mean.any() or (var != 1).any() for stage in self.stages for mean, var in stage.moments.values())

    def get_inverse_transform(self, subspaces: Subspaces) -> np.ndarray:
        """Return ``(offset, scale)`` by channel, so that ``offset + scale * value`` is in the environment's units."""
        if self.unknown_reason:
            raise UnknownUnitsError(self.unknown_reason)
        blocks = []
        for (key, subspace), size in zip(subspaces.items(), get_flat_sizes(subspaces), strict=True):
            offset, scale = np.zeros(size), np.ones(size)
            for stage in self.stages:
                if mean_and_std := stage.get_mean_and_std(key, subspace):
                    offset += scale * mean_and_std[0].ravel()
                    scale *= mean_and_std[1].ravel()
            blocks.append([offset, scale])
        return np.concatenate(blocks, axis=1)

    def get_padding_values(self, subspaces: Subspaces) -> np.ndarray:
        """Return, by channel, the value of a frame stack's zero padding after the normalizers that wrap the stack."""
        blocks = []
        for key, subspace in subspaces.items():
            values = np.zeros(subspace.shape or ())
            for stage in self.stages:
                if key in stage.moments and stage.moments[key][0].shape == subspace.shape:
                    mean, variance = stage.moments[key]
                    values = np.clip((values - mean) / np.sqrt(variance + stage.epsilon), -stage.clip, stage.clip)
            blocks.append(values.ravel())
        return np.concatenate(blocks)

    def to_record(self) -> dict[str, Any]:
        stages = [stage.to_record() for stage in self.stages]
        return {"stages": stages, "unknown": self.unknown_reason, "partial": self.is_partial}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Normalization":
        stages = tuple(map(NormalizerStatistics.from_record, record["stages"]))
        return Normalization(stages, record["unknown"], record["partial"])
