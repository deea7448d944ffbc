"""The subspaces that an extractor reads, and the ``VecEnv`` wrappers that transform them."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.data.bounds import resolve_bounds
from sb3_latent.features.spec import ExtractorSpec
from sb3_latent.space_utils import Subspaces, get_subspaces
from sb3_latent.vec_env.frame_stack import get_frame_channel_indices, get_frame_layout
from sb3_latent.vec_env.normalization import Normalization


def locate_subspaces(subspaces: Subspaces, policy_observation_space: spaces.Space) -> Subspaces | None:
    """
    Return ``subspaces`` under their keys in ``policy_observation_space``, or None if the keys are ambiguous or missing.

    An enclosing extractor may pass a copy of the policy's space, a subset of its keys, or the subspace of one key.
    """
    policy_subspaces = get_subspaces(policy_observation_space)
    if all(policy_subspaces.get(key) == subspace for key, subspace in subspaces.items()):
        return subspaces
    if None not in subspaces:
        return None
    subspace = subspaces[None]
    keys = [key for key, candidate in policy_subspaces.items() if candidate is subspace]
    keys = keys or [key for key, candidate in policy_subspaces.items() if candidate == subspace]
    return {keys[0]: subspace} if len(keys) == 1 else None


@dataclass(frozen=True)
class ObservationLayout:
    """
    :param subspaces: The extractor's vector subspaces.
    :param frame_subspaces: The same subspaces for one of the ``frame_count`` stacked frames, with corrected bounds.
    :param is_normalized: A normalizer transforms at least one of the subspaces.
    """

    subspaces: Subspaces
    frame_subspaces: Subspaces
    frame_count: int = 1
    is_normalized: bool = False
    action_space: spaces.Space | None = None

    @staticmethod
    def from_env(env: VecEnv | None, subspaces: Subspaces, model_subspaces: Subspaces | None) -> "ObservationLayout":
        """:param model_subspaces: The result of ``locate_subspaces``."""
        if env is None:
            return ObservationLayout(subspaces, subspaces)
        frame, frame_count = (subspaces, 1) if model_subspaces is None else get_frame_layout(model_subspaces, env)
        normalization = Normalization.from_env(env)
        is_normalized = bool(normalization.unknown_reason) or any(
            model_subspaces is None or None in stage.moments or model_subspaces.keys() & stage.moments
            for stage in normalization.stages
        )
        frame_subspaces = dict(zip(subspaces, frame.values(), strict=True))
        return ObservationLayout(subspaces, frame_subspaces, frame_count, is_normalized, env.action_space)

    def get_sensor_indices(self, spec: ExtractorSpec) -> tuple[np.ndarray, np.ndarray]:
        """
        Return the encoder input index of each sensor's newest value, and the sensor index of each encoder input.

        The action and validity columns of a history have the index after the last sensor.
        """
        input_indices = np.arange(spec.encoder.input_dim)
        if window := spec.encoder.window:
            return window.newest_reading(input_indices), np.minimum(input_indices % window.row_width, window.readings)
        if spec.frame_count == 1:
            return input_indices, input_indices
        sensor_indices = get_frame_channel_indices(self.frame_subspaces, spec.frame_count)
        newest_indices = np.zeros(sensor_indices.max() + 1, int)
        np.maximum.at(newest_indices, sensor_indices, input_indices)
        return newest_indices, sensor_indices

    def get_sensor_bounds(self, spec: ExtractorSpec) -> np.ndarray:
        """Return ``(low, high)`` by sensor, with NaN for unknown bounds."""
        if spec.frame_count > 1:
            return resolve_bounds(self.frame_subspaces)
        return resolve_bounds({key: self.subspaces[key] for key in spec.keys})[:, self.get_sensor_indices(spec)[0]]
