"""The callbacks that inspect the first observations of ``learn()``. Each unregisters itself when it is done."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_latent.data.range_validation import check_predictions, check_range
from sb3_latent.features.base_extractor import BaseLatentExtractor
from sb3_latent.features.calibration import MAX_CALIBRATION_ROWS
from sb3_latent.sb3_adapter.rollout_refresh import Truncations, refresh_rollout
from sb3_latent.space_utils import flatten_batch

_RANGE_CHECK_STEPS = 32
_RANGE_CHECK_HINT = " If they are, and the plant only starts far from them, give the extractor check_range=False."
_PREDICTION_CHECK_HINT = " If the log has them, give the extractor check_range=False."


class _StartupCallback(BaseCallback):
    """Provides the flattened observations of the latest step."""

    def __init__(self, extractor: BaseLatentExtractor) -> None:
        super().__init__()
        self.extractor = extractor
        self._hook_handle: Any = None

    def _start_observing(self) -> None:
        # ARS passes no observations to callbacks, and acts through a copy of the policy, which inherits this hook.
        # A function is not copied, so the copy's hook still refers to this callback.
        def record_inputs(extractor: BaseLatentExtractor, inputs: Any) -> None:
            self._forward_states = extractor.flatten_observations(inputs[0]).cpu().clone()

        if hasattr(self.model, "evaluate_candidates") or self.extractor.model_subspaces is None:
            self._hook_handle = self.extractor.register_forward_pre_hook(record_inputs)

    def _flatten(self, observations: Any) -> th.Tensor:
        return th.from_numpy(flatten_batch(observations, self.extractor.model_subspaces or {}))

    def _get_step_states(self) -> th.Tensor:
        return self._forward_states if self._hook_handle else self._flatten(self.locals["new_obs"])

    def _unregister(self) -> None:
        callback_list: Any = self.parent
        callback_list.callbacks = [callback for callback in callback_list.callbacks if callback is not self]
        if self._hook_handle:
            self._hook_handle.remove()


class RangeCheckCallback(_StartupCallback):
    """Raises if the first observations cannot be in the units and order that the encoder was fitted to."""

    has_failed = False

    def _on_training_start(self) -> None:
        self._start_observing()
        self._inputs = [self._compute_inputs(self._flatten(self.model._last_obs))]
        if self.locals.get("async_eval"):  # ARS's workers report no observations
            self._on_training_end()

    def _compute_inputs(self, states: th.Tensor) -> np.ndarray:
        """Invert the normalization immediately, before its statistics change."""
        return self.extractor.compute_encoder_inputs(states).numpy()

    def _on_step(self) -> bool:
        self._inputs.append(self._compute_inputs(self._get_step_states()))
        if self.n_calls == _RANGE_CHECK_STEPS:
            self._on_training_end()
        return True

    def _on_training_end(self) -> None:
        self._unregister()
        self.has_failed = True
        encoder, inputs = self.extractor.spec.encoder, np.concatenate(self._inputs)
        readings = encoder.window.newest_reading(inputs) if encoder.window else inputs
        check_range(encoder, readings, "the first observations", _RANGE_CHECK_HINT)
        if encoder.window:
            histories = np.stack(self._inputs)
            is_first_step = histories[..., -encoder.window.row_width - 1] < 0.5  # the previous row is padding
            check_predictions(encoder, histories, is_first_step, "the first observations", _PREDICTION_CHECK_HINT)
        self.has_failed = False


class RolloutCalibrationCallback(_StartupCallback):
    """Calibrates the extractor of an on-policy or ARS model on its first rollout, before the first update."""

    def _on_training_start(self) -> None:
        if self.locals.get("async_eval"):  # ARS's workers keep the features that they were started with
            return self._unregister()
        self._start_observing()
        self._readings: list[np.ndarray] = []
        self._truncations: Truncations = {}
        if self.extractor.model_subspaces is not None:  # keeps large values from saturating the first rollout's policy
            self._readings.append(self.extractor.select_readings(self._flatten(self.model._last_obs))[:1])
            self._calibrate(is_final=False)

    def _on_step(self) -> bool:
        if self.n_calls * self.model.n_envs <= MAX_CALIBRATION_ROWS:
            self._readings.append(self.extractor.select_readings(self._get_step_states()))
        for env_index, info in enumerate(self.locals.get("infos", ())):
            if info.get("TimeLimit.truncated") and info.get("terminal_observation") is not None:
                reward = float(self.locals["rewards"][env_index])
                self._truncations[self.n_calls - 1, env_index] = reward, info["terminal_observation"]
        return True

    def _on_rollout_end(self) -> None:
        self._unregister()
        rollout_spec = self.extractor.spec
        self._calibrate(is_final=True)
        spec = self.extractor.spec
        has_changed = (spec.scaling, spec.encoder) != (rollout_spec.scaling, rollout_spec.encoder)
        if has_changed and hasattr(self.model, "rollout_buffer"):
            refresh_rollout(self.model, self._truncations)

    def _on_training_end(self) -> None:
        self._unregister()
        self._calibrate(is_final=False)

    def _calibrate(self, is_final: bool) -> None:
        if self._readings:
            self.extractor.calibrator.calibrate(self.extractor, np.concatenate(self._readings), is_final)


class BufferCalibrationCallback(_StartupCallback):
    """Calibrates the extractor of an off-policy model if ``learn()`` ends before the first update."""

    def _on_step(self) -> bool:
        if not self.extractor.spec.needs_calibration:
            self._unregister()
        return True

    def _on_training_end(self) -> None:
        self.extractor.calibrator.calibrate_on_buffer(self.extractor)
