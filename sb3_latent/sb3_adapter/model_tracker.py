"""The ``NormalizationTracker`` of a model, and the SB3 configurations that it cannot track."""

import weakref
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_latent.sb3_adapter.stack_inspection import find_deepcopy_caller, is_called_by
from sb3_latent.vec_env.normalization import Normalization, UnknownUnitsError
from sb3_latent.vec_env.normalization_tracker import NormalizationTracker


class ModelTracker(NormalizationTracker):
    """
    Tracks the normalizers of ``model.env``.

    :param fallback_env: The environment to track while ``model.env`` is None.
    """

    def __init__(
        self, model: BaseAlgorithm, statistics: Normalization | None = None, fallback_env: VecEnv | None = None
    ) -> None:
        super().__init__(statistics)
        self._get_model, self._fallback_env = weakref.ref(model), fallback_env
        self._is_used = False
        self.has_async_workers = False

    def get_env(self) -> VecEnv | None:
        model = self._get_model()
        return self._fallback_env if model is None or model.env is None else model.env

    def refresh_statistics(self) -> Normalization:
        self._is_used = True
        return super().refresh_statistics()

    def check_replay_buffer_units(self) -> None:
        """Raise if the replay buffer would store observations normalized with statistics that change afterwards."""
        normalizers = self.get_normalizers()
        has_moving_statistics = any(
            # SB3 stores the input of the outermost VecNormalize.
            normalizer is not normalizers[-1] and normalizer.norm_obs and normalizer.training
            if isinstance(normalizer, VecNormalize)
            else normalizer.update_running_mean
            for normalizer in normalizers
        )
        if has_moving_statistics and isinstance(self._get_model(), OffPolicyAlgorithm):
            raise UnknownUnitsError(
                "The replay buffer would store observations that NormalizeObservation, or an inner VecNormalize, "
                "normalized with statistics that keep changing, so their physical values cannot be known. Normalize "
                "with one VecNormalize, or use the default encoder."
            )

    def get_statistics_for_pickle(self) -> Normalization:
        statistics = self.get_statistics()
        if is_called_by("AsyncEval"):
            self.has_async_workers = True
            if self._is_used and statistics.is_active:
                raise ValueError(
                    "ARS's asynchronous workers cannot track VecNormalize for an encoder in physical units. "
                    "Use one environment, the default encoder, or no normalization."
                )
        return statistics

    def __deepcopy__(self, memo: dict[int, Any]) -> NormalizationTracker:
        model = self._get_model()
        if model is not None and find_deepcopy_caller() is model:  # ARS acts through a copy of its policy
            return self
        return super().__deepcopy__(memo)
