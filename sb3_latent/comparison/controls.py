"""Extractors that each ablate one component, for the control arms of a study."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_latent.data.bounds import resolve_bounds
from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.encoder import Encoder
from sb3_latent.extractor import LatentAugmentedExtractor
from sb3_latent.features.encoder_factory import create_spec
from sb3_latent.features.observation_layout import ObservationLayout
from sb3_latent.features.spec import ExtractorArguments, ExtractorSpec
from sb3_latent.pretraining.autoencoder import initialization as scales
from sb3_latent.vec_env.frame_stack import get_frame_channel_indices

IMAGE_OPTIONS = {"cnn_output_dim", "normalized_image"}  # SB3's own extractor takes these too


class StockExtractor(CombinedExtractor):
    """Builds SB3's own extractor for a space, which takes the latent out of one of our policy classes."""

    def __new__(cls, observation_space: spaces.Space, **options: Any) -> Any:
        if isinstance(observation_space, spaces.Dict):
            return CombinedExtractor(observation_space, **{key: options[key] for key in IMAGE_OPTIONS & options.keys()})
        return FlattenExtractor(observation_space)


class UntrainedExtractor(LatentAugmentedExtractor):
    """The default encoder as it is before pretraining. An observer has its scaling, and no fit."""

    @classmethod
    def create_spec(
        cls, arguments: ExtractorArguments, layout: ObservationLayout, transitions: Any = None, ranges: Any = None
    ) -> ExtractorSpec:
        return create_spec(arguments, layout, transitions, ranges, max_steps=0)


class ScaledExtractor(LatentAugmentedExtractor):
    """In place of the latent, each channel centered and multiplied by the multi-scale encoder's middle gain."""

    @classmethod
    def create_spec(
        cls, arguments: ExtractorArguments, layout: ObservationLayout, transitions: Any = None, ranges: Any = None
    ) -> ExtractorSpec:
        bounds = resolve_bounds(layout.frame_subspaces)[
            :, get_frame_channel_indices(layout.frame_subspaces, layout.frame_count)
        ]
        dataset = StateDataset.from_bounds(
            np.full_like(bounds, np.nan) if layout.is_normalized else bounds, declared=True
        )
        channel_count = len(dataset.center)
        identity = Encoder("dense", {"weight0": th.eye(channel_count), "bias0": th.zeros(channel_count)})
        gain = np.sqrt(scales.FINEST_GAIN * scales.COARSEST_GAIN) / dataset.half_range
        return ExtractorSpec(
            identity.with_input_transform(np.arange(channel_count), gain, dataset.center),
            tuple(layout.subspaces),
            False,
            layout.frame_count,
        )


class LatentOnlyExtractor(LatentAugmentedExtractor):
    """The latent without the observation: what the paper argues against."""

    def __init__(self, observation_space: spaces.Space, **kwargs: Any) -> None:
        super().__init__(observation_space, **kwargs)
        self._features_dim -= self.spec.visible_width

    def forward(self, observations: Any) -> th.Tensor:
        return super().forward(observations)[:, self.spec.visible_width :]
