"""The transform from a policy's observations to an encoder's inputs: physical units, and no frame stack padding."""

import numpy as np
import torch as th

from sb3_latent.features.spec import ExtractorSpec
from sb3_latent.space_utils import Subspaces, get_flat_sizes
from sb3_latent.vec_env.frame_stack import fill_padding, merge_frames, split_frames
from sb3_latent.vec_env.normalization import Normalization, UnknownUnitsError

# In standard deviations. The statistics change slightly between an on-policy rollout and its update.
_NORMALIZED_PADDING_TOLERANCE = 0.05


class InputTransform:
    """:param model_subspaces: ``subspaces`` under their keys in the model's observation space, if those are known."""

    def __init__(self, spec: ExtractorSpec, subspaces: Subspaces, model_subspaces: Subspaces | None) -> None:
        self._physical_units, self._frame_count = spec.physical_units, spec.frame_count
        self._subspace_sizes, self._model_subspaces = get_flat_sizes(subspaces), model_subspaces
        self._cache_key: tuple[Normalization, th.device] | None = None

    def __call__(self, states: th.Tensor, normalization: Normalization) -> th.Tensor:
        if (normalization, states.device) != self._cache_key:
            self._build_tensors(normalization, states.device)
        inputs = states if self._inverse is None else th.addcmul(self._inverse[0], states, self._inverse[1])
        if self._frame_count == 1:
            return inputs
        sizes = self._subspace_sizes
        stacks = split_frames(inputs, sizes, self._frame_count)
        distance = states if self._padding is None else states - self._padding
        distance = stacks if distance is inputs else split_frames(distance, sizes, self._frame_count)
        return merge_frames(fill_padding(stacks, distance, self._tolerance), sizes)

    @th.inference_mode(False)  # training uses the tensors too
    def _build_tensors(self, normalization: Normalization, device: th.device) -> None:
        def to_tensor(values: np.ndarray) -> th.Tensor:
            return th.from_numpy(values.astype(np.float32)).to(device)

        self._inverse = self._padding = None
        if self._physical_units and normalization.is_active:
            if self._model_subspaces is None:
                raise UnknownUnitsError(
                    "Observations are normalized, and observation_space matches neither the model's space nor exactly "
                    "one Dict key, so its physical values cannot be known. Give it a Dict of the keys that it reads, "
                    "such as spaces.Dict(plant=observation_space['plant']), or use the default encoder."
                )
            self._inverse = to_tensor(normalization.get_inverse_transform(self._model_subspaces)).unbind()
        if self._frame_count > 1:
            if self._model_subspaces and (padding := normalization.get_padding_values(self._model_subspaces)).any():
                self._padding = to_tensor(padding)
            tolerance = np.full((self._frame_count, 1), 0.0 if self._padding is None else _NORMALIZED_PADDING_TOLERANCE)
            tolerance[-1] = -1
            self._tolerance = to_tensor(tolerance)
        self._cache_key = (normalization, device)
