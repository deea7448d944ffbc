"""Pretrain an encoder once, and reuse it in two algorithms."""

import gymnasium as gym
from stable_baselines3 import A2C, DQN

from sb3_latent import Encoder, LatentAugmentedExtractor, pretrain_encoder

# CartPole declares no bounds for its two velocities, so specify the limits explicitly.
limits = ([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3])
pretrain_encoder(gym.make("CartPole-v1"), limits=limits, verbose=1).save("output/encoder.pt")

for algorithm in (DQN, A2C):
    policy_kwargs = dict(
        features_extractor_class=LatentAugmentedExtractor,
        features_extractor_kwargs=dict(encoder=Encoder.load("output/encoder.pt")),
    )
    model = algorithm("MlpPolicy", gym.make("CartPole-v1"), policy_kwargs=policy_kwargs, seed=0).learn(2_000)
    model.save(f"output/{algorithm.__name__}.zip")  # the zip holds the encoder, and loads without encoder.pt
    print(f"Saved output/{algorithm.__name__}.zip")
