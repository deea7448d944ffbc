"""A user's own extractor with ours inside. A stored zip names it by this path."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_latent import LatentAugmentedExtractor

PLANT = spaces.Box(np.float32([290, -0.01, 0]), np.float32([310, 0.01, 5000]))
NESTED_SPACE = spaces.Dict(plant=PLANT, other=spaces.Box(-1, 1, (2,)))


class Nesting(BaseFeaturesExtractor):
    def __init__(self, observation_space, pick=lambda space: space["plant"], **kwargs):
        inner = LatentAugmentedExtractor(pick(observation_space), **kwargs)
        super().__init__(observation_space, inner.features_dim + observation_space["other"].shape[0])
        self.inner = inner

    def forward(self, observations):
        return th.cat([self.inner(observations["plant"]), observations["other"]], dim=1)
