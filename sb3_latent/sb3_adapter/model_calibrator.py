"""The ``Calibrator`` of a model, which has access to its replay buffer."""

import weakref
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.features.calibration import MAX_CALIBRATION_ROWS, Calibrator


class ModelCalibrator(Calibrator):
    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self._get_owner = weakref.ref(model)

    def get_policy(self) -> Any:
        return getattr(self._get_owner(), "policy", None)

    def get_replay_buffer(self) -> Any:
        buffer = getattr(self._get_owner(), "replay_buffer", None)
        return buffer if hasattr(buffer, "observations") else None

    def sample_buffer_observations(self) -> Any:
        """Unlike ``replay_buffer.sample``, this does not advance the global random number generator."""
        buffer = self.get_replay_buffer()
        steps = slice(0, buffer.size(), 1 + buffer.size() * buffer.n_envs // MAX_CALIBRATION_ROWS)

        def select_rows(values: Any) -> Any:
            return values[steps].reshape(-1, *values.shape[2:])

        if isinstance(buffer.observations, dict):
            observations = {key: select_rows(values) for key, values in buffer.observations.items()}
        else:
            observations = select_rows(buffer.observations)
        normalizer = self._get_owner().get_vec_normalize_env()
        return normalizer.normalize_obs(observations) if normalizer else observations
