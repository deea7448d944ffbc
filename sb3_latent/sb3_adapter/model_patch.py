"""The instance-level overrides that run an extractor's startup tasks in ``learn()``, for which SB3 has no hook."""

import weakref
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.features.base_extractor import BaseLatentExtractor, find_extractors
from sb3_latent.sb3_adapter.model_calibrator import ModelCalibrator
from sb3_latent.sb3_adapter.model_tracker import ModelTracker
from sb3_latent.sb3_adapter.spec_store import record_wrappers
from sb3_latent.sb3_adapter.startup_callbacks import (
    BufferCalibrationCallback,
    RangeCheckCallback,
    RolloutCalibrationCallback,
)
from sb3_latent.sb3_adapter.warmup_rollout import WarmupRollout, advance_call_count
from sb3_latent.vec_env.normalization import Normalization
from sb3_latent.vec_env.wrapper_order import check_history_wrapper_order

_OVERRIDES = {
    "_setup_learn": "setup_learn",
    "_init_callback": "init_callback",
    "_excluded_save_params": "get_excluded_save_params",
}


class ModelPatch:
    """
    Overrides the methods ``_OVERRIDES`` on one model instance, and owns its extractors' state.

    ``learn()`` calls ``_init_callback`` after it has reset the environment. The startup tasks run before the user's
    callbacks are initialized, because those may copy the model. The overrides are excluded from ``model.save()``.
    """

    def __init__(
        self, model: BaseAlgorithm, statistics: Normalization | None = None, fallback_env: VecEnv | None = None
    ) -> None:
        self._get_model: Any = weakref.ref(model)
        self.tracker, self.calibrator = ModelTracker(model, statistics, fallback_env), ModelCalibrator(model)
        self._warmup: WarmupRollout | None = None
        self._range_checks: list[RangeCheckCallback] = []

    @staticmethod
    def install(model: BaseAlgorithm, fallback_env: VecEnv | None = None) -> "ModelPatch":
        """Return the patch of ``model``, and install it on the first call."""
        patch = getattr(model._init_callback, "__self__", None)
        if not isinstance(patch, ModelPatch):
            patch = ModelPatch(model, fallback_env=fallback_env)
            vars(model).update({name: getattr(patch, method_name) for name, method_name in _OVERRIDES.items()})
        return patch

    def get_excluded_save_params(self) -> list[str]:
        model = self._get_model()
        return [*type(model)._excluded_save_params(model), *_OVERRIDES]

    def setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        model = self._get_model()
        if model.env is not None:
            check_history_wrapper_order(model.env)
            record_wrappers(model)
        total_timesteps, callback = type(model)._setup_learn(model, *args, **kwargs)
        return max(total_timesteps, model._total_timesteps), callback  # a warm-up rounds it up to complete rollouts

    def init_callback(self, *args: Any, **kwargs: Any) -> BaseCallback:
        model = self._get_model()
        extractors, initial_timesteps = self._attach_extractors(model), model.num_timesteps
        startup_callbacks: list[BaseCallback] = [*self._create_range_checks(model, extractors)]
        self._run_warmup(model, [extractor for extractor in extractors if extractor.spec.rollout_steps])
        is_off_policy = isinstance(model, OffPolicyAlgorithm)
        callback_class = BufferCalibrationCallback if is_off_policy else RolloutCalibrationCallback
        startup_callbacks += [callback_class(extractor) for extractor in extractors if extractor.spec.needs_calibration]

        user_callback = type(model)._init_callback(model, *args, **kwargs)
        advance_call_count(user_callback, (model.num_timesteps - initial_timesteps) // model.n_envs)
        if not startup_callbacks:
            return user_callback
        callback_list = CallbackList([*startup_callbacks, user_callback])
        callback_list.model = model  # init_callback would initialize user_callback a second time
        for callback in startup_callbacks:
            callback.init_callback(model)
            callback.parent = callback_list
        return callback_list

    def _attach_extractors(self, model: Any) -> list[BaseLatentExtractor]:
        """Attach the extractors to the model's present environment, and return one for each distinct request."""
        self.tracker.set_statistics(Normalization.from_env(model.env))  # replaces loaded statistics
        extractors = find_extractors(model.policy)
        for extractor in extractors:
            if extractor.spec.needs_calibration:
                extractor.calibrator.finalize_if_trained()
            if extractor.tracker is not self.tracker:  # constructed or copied outside the model
                extractor.attach(self.tracker, self.calibrator, model.observation_space)
            if extractor.spec.physical_units:
                self.tracker.check_replay_buffer_units()
        return list({str(extractor.request): extractor for extractor in extractors}.values())

    def _create_range_checks(self, model: Any, extractors: list[BaseLatentExtractor]) -> list[RangeCheckCallback]:
        """The observations are checked in an untrained model's ``learn()``, and again after a failed check."""
        if model._n_updates and not any(callback.has_failed for callback in self._range_checks):
            return []
        self._range_checks = [
            RangeCheckCallback(extractor)
            for extractor in extractors
            if extractor.check_range and extractor.model_subspaces is not None
            if extractor.spec.physical_units and not extractor.spec.rollout_steps
        ]
        return self._range_checks

    def _run_warmup(self, model: Any, extractors: list[BaseLatentExtractor]) -> None:
        if not extractors:
            return
        if any(extractor.model_subspaces is None for extractor in extractors):
            cause = "rollout_steps needs an extractor that reads the whole observation, or keys of a Dict."
        elif self.tracker.has_async_workers:
            cause = "ARS's asynchronous workers received the policy before its rollout_steps were taken."
        elif self.calibrator.finalize_if_trained():
            cause = "The policy was trained before its rollout_steps were taken, and their fit would change its inputs."
        else:
            self._warmup = self._warmup or WarmupRollout(model, extractors)
            self._warmup.run(model)
            self._warmup = None
            return
        raise ValueError(
            f"{cause} Call pretrain_encoder(env, rollout_steps=...) first, and pass its result as encoder."
        )

    def __reduce__(self) -> tuple[Any, ...]:  # a copy of a model gets its own patch
        return ModelPatch, (self._get_model(), self.tracker.get_statistics())
