"""Small environments and models that many tests share."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

from sb3_latent import LatentAugmentedExtractor, policies
from sb3_latent.features.base_extractor import find_extractors

ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent
BOX = spaces.Box(-2, 2, (3,))
DISCRETE, CONTINUOUS = spaces.Discrete(3), spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))

OFF_POLICY = dict(learning_starts=8, batch_size=8, buffer_size=200, train_freq=4)
ON_POLICY = dict(n_steps=16, batch_size=16)
# algorithm: (our policy class, action space, settings for a quick run)
ALGORITHMS = {
    DQN: (policies.LatentDQNPolicy, DISCRETE, dict(OFF_POLICY, target_update_interval=4, tau=0.3)),
    QRDQN: (policies.LatentQRDQNPolicy, DISCRETE, dict(OFF_POLICY, target_update_interval=4)),
    PPO: (policies.LatentActorCriticPolicy, CONTINUOUS, ON_POLICY),
    A2C: (policies.LatentActorCriticPolicy, DISCRETE, {}),
    TRPO: (policies.LatentActorCriticPolicy, CONTINUOUS, ON_POLICY),
    RecurrentPPO: (policies.LatentRecurrentActorCriticPolicy, DISCRETE, dict(ON_POLICY, n_epochs=1)),
    MaskablePPO: (policies.LatentMaskableActorCriticPolicy, DISCRETE, ON_POLICY),
    SAC: (policies.LatentSACPolicy, CONTINUOUS, OFF_POLICY),
    TD3: (policies.LatentTD3Policy, CONTINUOUS, OFF_POLICY),
    DDPG: (policies.LatentTD3Policy, CONTINUOUS, OFF_POLICY),
    TQC: (policies.LatentTQCPolicy, CONTINUOUS, OFF_POLICY),
    CrossQ: (policies.LatentCrossQPolicy, CONTINUOUS, OFF_POLICY),
    ARS: (policies.LatentARSPolicy, CONTINUOUS, dict(n_delta=2, zero_policy=False)),
}


TOY_STUDY = dict(algo="a2c", env="Controlled-v0", gym_packages=["toy_envs"], n_timesteps=40, eval_freq=20, verbose=0)


class RandomEnv(gym.Env):
    """Observations and rewards at random, in episodes of eight steps."""

    def __init__(self, observation_space=BOX, action_space=DISCRETE):
        self.observation_space, self.action_space = observation_space, action_space
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        self.total_steps += 1
        return self.observation_space.sample(), self.np_random.random(), False, self.steps >= 8, {}

    def action_masks(self):
        return np.ones(spaces.flatdim(self.action_space), bool)

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1)


class FaultyEnv(RandomEnv):
    """Records each action and then overwrites it in place. The reading of step `nan_step` is NaN."""

    def __init__(self, nan_step=None, **kwargs):
        super().__init__(**kwargs)
        self.nan_step, self.actions = nan_step, []

    def step(self, action):
        self.actions.append(action.tolist())
        action *= 0
        observation, *outcome = super().step(action)
        return observation * (np.nan if self.total_steps == self.nan_step else 1), *outcome


def make_model(algorithm, env=None, stock_policy=False, policy_kwargs=None, **extractor_kwargs):
    """Build a model with our policy class or, if `stock_policy`, with the stock policy and the extractor."""
    policy, actions, settings = ALGORITHMS[algorithm]
    env = env or RandomEnv(BOX, actions)
    policy_kwargs = dict(policy_kwargs or {})
    if extractor_kwargs:
        policy_kwargs["features_extractor_kwargs"] = extractor_kwargs
    if stock_policy:
        kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
        policy = kind + ("LstmPolicy" if algorithm is RecurrentPPO else "Policy")
        policy_kwargs["features_extractor_class"] = LatentAugmentedExtractor
    return algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, **settings)


def make_ranged_env(algorithm, ranges):
    """Return an environment whose channels are uniform within `ranges`, and whose space declares no bounds."""
    env = RandomEnv(spaces.Box(*np.float32(ranges).T), ALGORITHMS[algorithm][1])
    return gym.wrappers.TransformObservation(env, lambda values: values, spaces.Box(-np.inf, np.inf, (len(ranges),)))


def run_without_updates(model, step_count):
    """Fill the replay buffer of an off-policy model."""
    model.learning_starts = step_count
    model.replay_buffer = model.replay_buffer_class(step_count + 8, model.observation_space, model.action_space)
    return model.learn(step_count)


def compute_features(model, observations):
    with th.no_grad():
        return get_extractors(model)[0](th.as_tensor(observations, dtype=th.float32)).numpy()


def get_extractors(model):
    return find_extractors(getattr(model, "policy", model))


def predict_actions(model, observations=None):
    if observations is None:
        observations = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    return model.predict(observations, deterministic=True)[0]


def run_onnx_policy(**inputs):
    return onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]


def randomize_weights(model):
    """Make the actions depend on the observation, which those of a fresh policy hardly do."""
    generator = th.Generator().manual_seed(0)
    for parameter in model.policy.parameters():
        if parameter.dim() == 2:
            parameter.data = th.randn(parameter.shape, generator=generator) * parameter.shape[1] ** -0.5
    return model


def get_run_results(summary):
    arms = summary["arms"].items()
    return {(name, run["seed"]): (run["curve"], run["final_return"]) for name, arm in arms for run in arm["runs"]}


def run_command(*command, **kwargs):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **kwargs)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
