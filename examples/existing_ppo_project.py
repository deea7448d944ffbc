"""A plain PPO script, with the extractor added. Nothing else changes, and VecNormalize stays."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_latent import LatentAugmentedExtractor

env = VecNormalize(make_vec_env(lambda: gym.make("CartPole-v1"), n_envs=8))
model = PPO(
    "MlpPolicy",
    env,
    n_steps=256,
    batch_size=256,
    seed=0,
    policy_kwargs=dict(features_extractor_class=LatentAugmentedExtractor),
)
model.learn(20_000)

env.training = False
print(f"Mean return: {evaluate_policy(model, env)[0]:.0f}")
