"""The torch module that applies an ``ExtractorSpec``, and its serialization."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor

from sb3_latent.data.transitions import Transitions
from sb3_latent.encoder import Encoder
from sb3_latent.features import migration_v1, serialization
from sb3_latent.features.calibration import Calibrator
from sb3_latent.features.channel_scaling import ChannelRanges, apply_scaling
from sb3_latent.features.encoder_factory import create_spec
from sb3_latent.features.input_transform import InputTransform
from sb3_latent.features.observation_layout import ObservationLayout, locate_subspaces
from sb3_latent.features.spec import ExtractorArguments, ExtractorSpec
from sb3_latent.networks import NETWORKS, build_sparse_weights
from sb3_latent.space_utils import get_flat_sizes, get_subspaces
from sb3_latent.vec_env.normalization_tracker import NormalizationTracker

# A pickle holds the versioned record in place of these attributes, which are restored or derived from it.
_UNPICKLED_ATTRIBUTES = (
    *("spec", "tracker", "calibrator", "arguments", "request", "check_range", "subspaces", "model_subspaces"),
    *("_encode", "_buffer_names", "_input_transform"),
)


class BaseLatentExtractor(BaseFeaturesExtractor):
    """
    :param policy_observation_space: The policy's space, which ``observation_space`` may be a subspace of.
    :param request: Identifies the arguments and subspaces. A policy's extractors with equal requests share a spec.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        policy_observation_space: spaces.Space,
        spec: ExtractorSpec,
        tracker: NormalizationTracker,
        calibrator: Calibrator,
        request: dict[str, Any],
        arguments: ExtractorArguments,
        cnn_output_dim: int,
        check_range: bool,
    ) -> None:
        subspaces = get_subspaces(observation_space)
        vector_keys = (*spec.keys, *spec.passthrough_keys)
        image_subspaces = {key: subspace for key, subspace in subspaces.items() if key not in vector_keys}
        images = CombinedExtractor(spaces.Dict(image_subspaces), cnn_output_dim, True) if image_subspaces else None
        passthrough_width = sum(get_flat_sizes({key: subspaces[key] for key in spec.passthrough_keys}))
        image_width = images.features_dim if images else 0
        super().__init__(
            observation_space, spec.visible_width + passthrough_width + image_width + spec.encoder.latent_dim
        )
        self.images, self.request, self.arguments, self.check_range = images, request, arguments, check_range
        self.spec, self.subspaces = spec, {key: subspaces[key] for key in spec.keys}
        self.attach(tracker, calibrator, policy_observation_space)

    @classmethod
    def create_spec(
        cls,
        arguments: ExtractorArguments,
        layout: ObservationLayout,
        transitions: Transitions | None = None,
        ranges: ChannelRanges | None = None,
    ) -> ExtractorSpec:
        return create_spec(arguments, layout, transitions, ranges)

    def attach(
        self, tracker: NormalizationTracker, calibrator: Calibrator, policy_observation_space: spaces.Space
    ) -> None:
        self.tracker, self.calibrator = tracker, calibrator
        self.model_subspaces = locate_subspaces(self.subspaces, policy_observation_space)
        self.apply_spec(self.spec)

    @th.inference_mode(False)
    def apply_spec(self, spec: ExtractorSpec) -> None:
        """Replace the spec, and rebuild the buffers on their current device."""
        device = next(self.buffers(), th.empty(0, device="cpu")).device
        for name in serialization.select_encoder_weights(self._buffers):
            delattr(self, serialization.WEIGHT_PREFIX + name)
        self.spec, self._encode = spec, NETWORKS[spec.encoder.network]
        weights = spec.encoder.weights
        tensors = {**weights, **build_sparse_weights(weights)}
        self._buffer_names = {name: serialization.WEIGHT_PREFIX + name for name in tensors}
        for name, tensor in tensors.items():
            self.register_buffer(self._buffer_names[name], tensor.to(device, copy=True), persistent=name in weights)
        scaling = spec.scaling.to_tensor()[:, -spec.visible_width :].to(device) if spec.scaling else None
        self.register_buffer("_scaling", scaling, persistent=False)
        needs_transform = spec.physical_units or spec.frame_count > 1
        self._input_transform = InputTransform(spec, self.subspaces, self.model_subspaces) if needs_transform else None
        self.compute_encoder_inputs(th.zeros(1, spec.encoder.input_dim, device=device))  # raises for unknown units

    def get_layout(self) -> ObservationLayout:
        vector_keys = (*self.spec.keys, *self.spec.passthrough_keys)
        subspaces = {key: space for key, space in get_subspaces(self._observation_space).items() if key in vector_keys}
        model_subspaces = subspaces if self.spec.passthrough_keys else self.model_subspaces
        return ObservationLayout.from_env(self.tracker.get_env(), subspaces, model_subspaces)

    @property
    def encoder(self) -> Encoder:
        """A copy of the encoder in use."""
        weights = self._get_weights()
        return replace(
            self.spec.encoder, weights={name: weights[name].cpu().clone() for name in self.spec.encoder.weights}
        )

    def _get_weights(self) -> dict[str, Any]:
        buffers = self._buffers
        return {name: buffers[buffer_name] for name, buffer_name in self._buffer_names.items()}

    def flatten_observations(self, observations: Any) -> th.Tensor:
        """Return the subspaces that the encoder reads, as ``(batch, channels)``."""
        if not isinstance(observations, dict):
            return observations if observations.dim() == 2 else observations.reshape(observations.shape[0], -1)
        return th.cat(_flatten_keys(observations, self.spec.keys), dim=1)

    def compute_encoder_inputs(self, states: th.Tensor) -> th.Tensor:
        if self._input_transform is None:
            return states
        return self._input_transform(states, self.tracker.refresh_statistics())

    def select_readings(self, states: th.Tensor) -> np.ndarray:
        """Return the newest value of each sensor in the encoder's units, for flattened observations."""
        inputs = self.compute_encoder_inputs(states.detach()).cpu().numpy()
        if window := self.spec.encoder.window:
            return window.newest_reading(inputs)
        return inputs if self.spec.frame_count == 1 else inputs[:, self.get_layout().get_sensor_indices(self.spec)[0]]

    def forward(self, observations: Any) -> th.Tensor:
        states = self.flatten_observations(observations)
        if self.spec.needs_calibration:
            self.calibrator.on_forward(self, states)
        inputs = self.compute_encoder_inputs(states)
        blocks = [self._compute_visible_features(states, inputs)]
        if isinstance(observations, dict):
            blocks += _flatten_keys(observations, self.spec.passthrough_keys)
            if self.images is not None:
                blocks.append(self.images(observations))
        return th.cat(blocks + self._encode(self._get_weights(), inputs), 1)

    def _compute_visible_features(self, states: th.Tensor, inputs: th.Tensor) -> th.Tensor:
        """Select the newest rows of a history, and apply ``spec.scaling``."""
        if self.spec.visible_row_count:
            states = states[:, -self.spec.visible_width :]
        if (scaling := self._buffers["_scaling"]) is None:
            return states
        if self.spec.frame_count > 1:  # standardized zero padding would be an extreme outlier
            states = th.where((scaling[0] != 0) | (scaling[1] != 1), inputs, states)
        return apply_scaling(states, scaling)

    def train(self, mode: bool = True) -> "BaseLatentExtractor":
        """SB3 calls this in every ``predict()``, where the generic version costs a third as much as the latent."""
        if self._modules:
            return super().train(mode)
        vars(self)["training"] = mode
        return self

    def _get_current_spec(self) -> ExtractorSpec:
        """Return the spec for a copy, which cannot detect the updates that preceded it."""
        if self.spec.needs_calibration:
            self.calibrator.finalize_if_trained()
        return self.spec

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        record = serialization.create_record(self._get_current_spec(), self.tracker.get_statistics())
        destination[prefix + serialization.RECORD_KEY] = serialization.encode_record(record)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Restore the stored spec and statistics, which replace those that the extractor was constructed with."""
        encoded_record = state_dict.pop(prefix + serialization.RECORD_KEY, None)
        if weights := serialization.select_encoder_weights(state_dict, prefix):
            if encoded_record is None:
                statistics = state_dict.pop(prefix + migration_v1.STATISTICS_KEY, None)
                subspaces = self.model_subspaces or self.subspaces
                spec, normalization = migration_v1.parse_state(self.spec, weights, statistics, subspaces)
            else:
                spec, normalization = serialization.parse_record(serialization.decode_record(encoded_record), weights)
            stored, current = spec.encoder, self.spec.encoder
            if (stored.input_dim, stored.latent_dim) != (current.input_dim, current.latent_dim):
                raise ValueError(
                    f"The stored encoder maps {stored.input_dim} channels to {stored.latent_dim} latents, expected "
                    f"{current.input_dim} to {current.latent_dim}. Construct it with the same encoder, or use load()."
                )
            self.tracker.set_statistics(normalization)
            self.calibrator.reset()
            self.apply_spec(spec)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __getstate__(self) -> dict[str, Any]:
        """SB3's ``actor.save()`` and ``q_net.save()`` pickle the extractor."""
        record = {
            **serialization.create_record(self._get_current_spec(), self.tracker.get_statistics_for_pickle()),
            "arguments": self.arguments.to_kwargs(),
            "request": self.request,
            "check_range": self.check_range,
            "model_keys": self.model_subspaces and list(self.model_subspaces),
        }
        state = {name: value for name, value in super().__getstate__().items() if name not in _UNPICKLED_ATTRIBUTES}
        return {**state, "record": record}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "record" not in state:
            from sb3_latent.integration import migrate_extractor_state  # importing it registers module aliases

            state = migrate_extractor_state(state)
        record = state.pop("record")
        super().__setstate__(state)
        spec, normalization = serialization.parse_record(record, serialization.select_encoder_weights(self._buffers))
        self.arguments = ExtractorArguments(**record["arguments"])
        self.request, self.check_range = record["request"], record["check_range"]
        self.subspaces = {key: get_subspaces(self._observation_space)[key] for key in spec.keys}
        model_keys = record["model_keys"]
        self.model_subspaces = model_keys and dict(zip(model_keys, self.subspaces.values(), strict=True))
        self.tracker, self.calibrator = NormalizationTracker(normalization), Calibrator()
        self.apply_spec(spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BaseLatentExtractor":
        """Copy the attributes instead of the record, so that the tracker decides whether it is shared."""
        self._get_current_spec()
        copy = memo[id(self)] = type(self).__new__(type(self))
        vars(copy).update(deepcopy(super().__getstate__(), memo))
        return copy


def _flatten_keys(observations: dict[str, th.Tensor], keys: tuple[Any, ...]) -> list[th.Tensor]:
    return [observations[key].reshape(observations[key].shape[0], -1) for key in keys]


def find_extractors(policy: th.nn.Module) -> list[BaseLatentExtractor]:
    return [module for module in policy.modules() if isinstance(module, BaseLatentExtractor)]
