"""The timing of channel scaling: it follows the available observations until the policy's first update."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from torch.nn.utils import parameters_to_vector

from sb3_latent.features.channel_scaling import estimate_ranges
from sb3_latent.features.spec import ExtractorSpec
from sb3_latent.space_utils import flatten_batch

MAX_CALIBRATION_ROWS = 10_000

_MIN_BUFFER_GROWTH = 1.25  # limits how often predict() recalibrates while a replay buffer fills


class Calibrator:
    """
    Calibrates the extractors of one policy, and finalizes their specs once the policy's parameters have changed.

    An extractor calls ``on_forward`` while ``spec.needs_calibration`` is True. The data are the replay buffer or,
    without one, the batches that the extractor has received with gradients enabled. So any training loop is covered.

    :param policy: If None, updates cannot be detected, and the first batch with gradients enabled is final.
    """

    def __init__(self, policy: th.nn.Module | None = None) -> None:
        self._get_owner: Any = None if policy is None else weakref.ref(policy)
        self.reset()

    def reset(self) -> None:
        """Declare the present parameters untrained."""
        self._initial_parameters: th.Tensor | None = None
        self._batch_readings: dict[str, np.ndarray] = {}
        self._buffer_sizes: dict[str, int] = {}

    def get_policy(self) -> Any:
        return self._get_owner and self._get_owner()

    def get_replay_buffer(self) -> Any:
        return None

    def sample_buffer_observations(self) -> Any:
        """Return up to ``MAX_CALIBRATION_ROWS`` observations of the replay buffer, as the policy receives them."""
        raise NotImplementedError

    def on_forward(self, extractor: Any, states: th.Tensor) -> None:
        if th.compiler.is_exporting():
            return
        if self._get_owner is None:
            if th.is_grad_enabled():
                self.calibrate(extractor, extractor.select_readings(states), is_final=True)
            return
        if self._initial_parameters is None or th.is_grad_enabled():
            self.finalize_if_trained()
        if self.calibrate_on_buffer(extractor, 1 if th.is_grad_enabled() else _MIN_BUFFER_GROWTH):
            return
        if th.is_grad_enabled() and extractor.spec.needs_calibration and self.get_policy() is not None:
            key, readings = str(extractor.request), extractor.select_readings(states)
            readings = np.concatenate([self._batch_readings.get(key, readings[:0]), readings])
            self._batch_readings[key] = readings[-MAX_CALIBRATION_ROWS:]
            self.calibrate(extractor, readings, is_final=False)

    def calibrate_on_buffer(self, extractor: Any, min_growth: float = 1) -> bool:
        """Recalibrate if the replay buffer has grown by the factor ``min_growth``. Return whether it has any data."""
        buffer, key = self.get_replay_buffer(), str(extractor.request)
        if buffer is None or not buffer.size() or extractor.model_subspaces is None:
            return False
        if buffer.size() > min_growth * self._buffer_sizes.get(key, 0) and not self.finalize_if_trained():
            self._buffer_sizes[key] = buffer.size()
            states = th.from_numpy(flatten_batch(self.sample_buffer_observations(), extractor.model_subspaces))
            self.calibrate(extractor, extractor.select_readings(states), is_final=False)
        return True

    def finalize_if_trained(self) -> bool:
        """Return whether the parameters have changed since the first call, and if so end every calibration."""
        if (policy := self.get_policy()) is None or not (parameters := list(policy.parameters())):
            return False
        with th.no_grad():
            vector = parameters_to_vector(parameters).cpu()
        if self._initial_parameters is None or self._initial_parameters.shape != vector.shape:  # under construction
            self._initial_parameters = vector
        if th.equal(self._initial_parameters, vector):
            return False
        for extractor in self._find_extractors():
            extractor.spec = replace(extractor.spec, needs_calibration=False)
        return True

    def calibrate(self, extractor: Any, readings: np.ndarray, is_final: bool) -> None:
        """:param readings: The result of ``extractor.select_readings``."""
        spec, layout = extractor.spec, extractor.get_layout()
        if not spec.needs_calibration:
            return
        if spec.frame_count > layout.frame_count:  # without its environment, the layout of a stack is unknown
            return self.broadcast_spec(extractor, replace(spec, needs_calibration=not is_final))
        ranges = estimate_ranges(readings, layout.get_sensor_bounds(spec))
        encoder, scaling = spec.encoder, None
        if spec.from_bounds:
            encoder = extractor.create_spec(extractor.arguments, layout, ranges=ranges).encoder
        if ranges is not None and not layout.is_normalized:
            scaling = ranges.to_scaling(layout.get_sensor_indices(spec)[1])
        self.broadcast_spec(extractor, replace(spec, encoder=encoder, scaling=scaling, needs_calibration=not is_final))

    def broadcast_spec(self, extractor: Any, spec: ExtractorSpec) -> None:
        """Apply ``spec`` to ``extractor`` and to its copies in the policy, such as that of a target network."""
        for candidate in {extractor, *self._find_extractors()}:
            if candidate.request == extractor.request:
                candidate.apply_spec(spec)

    def _find_extractors(self) -> list[Any]:
        policy = self.get_policy()
        return [
            module for module in (() if policy is None else policy.modules()) if vars(module).get("calibrator") is self
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Calibrator":
        """Return a calibrator for the copy of the policy, or one without a policy if only an extractor is copied."""
        return Calibrator(memo.get(id(self.get_policy())))


_CALIBRATORS: weakref.WeakKeyDictionary[th.nn.Module, Calibrator] = weakref.WeakKeyDictionary()


def find_calibrator(policy: th.nn.Module | None) -> Calibrator:
    """Return the calibrator that the extractors of a policy without a model share."""
    return Calibrator() if policy is None else _CALIBRATORS.setdefault(policy, Calibrator(policy))
