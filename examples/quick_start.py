"""Teach DQN to position a motor from a noisy angle sensor, and compare it with a PID. Takes under a minute."""

import argparse
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from plants import Motor, MotorPID
from stable_baselines3 import DQN
from stable_baselines3.common.utils import LinearSchedule

from sb3_latent import GaussianNoiseWrapper, LatentAugmentedExtractor, SensorHistoryWrapper, pretrain_encoder

EPISODE_LENGTH, ROLLOUT_STEPS = 50, 500
TEST_SEEDS = range(10**6, 10**6 + 20)


def make_env() -> gym.Env:
    """The observation is the noisy angle and its setpoint. The speed is not measured."""
    return GaussianNoiseWrapper(gym.wrappers.TimeLimit(Motor(), EPISODE_LENGTH), std=[0.03, 0])


def train_agent(steps: int, seed: int) -> DQN:
    env = SensorHistoryWrapper(make_env())
    encoder = pretrain_encoder(env, rollout_steps=ROLLOUT_STEPS, seed=seed)  # an observer, fitted to random steps
    policy_kwargs = dict(
        features_extractor_class=LatentAugmentedExtractor, features_extractor_kwargs=dict(encoder=encoder)
    )
    settings = dict(batch_size=64, gamma=0.95, n_steps=3, gradient_steps=4, target_update_interval=100)
    model = DQN("MlpPolicy", env, LinearSchedule(2e-3, 0, 1), steps, policy_kwargs=policy_kwargs, seed=seed, **settings)
    return model.learn(steps)


def record_errors(env: gym.Env, create_controller: Callable) -> np.ndarray:
    """Return the true angle minus its setpoint, with one row for each test episode."""
    errors = []
    for seed in TEST_SEEDS:
        observation, controller = env.reset(seed=seed)[0], create_controller()
        for _ in range(EPISODE_LENGTH):
            observation = env.step(controller(observation))[0]
            errors.append(env.unwrapped.angle - env.unwrapped.reference)
    return np.reshape(errors, (len(TEST_SEEDS), EPISODE_LENGTH))


def save_plot(errors: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(layout="constrained")
    ax = figure.add_subplot(xlabel="Step of the episode", ylabel="Mean distance from the setpoint (rad)")
    for name, values in errors.items():
        ax.plot(np.abs(values).mean(axis=0), label=name)
    ax.set_ylim(bottom=0)
    ax.legend()
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--out", type=Path, default=Path("output/quick_start"))
    args = parser.parse_args()

    th.set_num_threads(1)  # faster for networks this small
    print(f"Pretraining the encoder on {ROLLOUT_STEPS} steps, and training DQN on {args.steps:,} more...", flush=True)
    model = train_agent(args.steps, args.seed)
    errors = {
        "No control": record_errors(make_env(), lambda: lambda reading: 1),
        "PID": record_errors(make_env(), MotorPID),
        "DQN with the extractor": record_errors(
            SensorHistoryWrapper(make_env()), lambda: lambda history: model.predict(history, deterministic=True)[0]
        ),
    }
    for name, values in errors.items():
        print(f"{name}: mean error {np.abs(values).mean():.3f} rad")
    args.out.mkdir(parents=True, exist_ok=True)
    model.save(args.out / "model.zip")
    save_plot(errors, args.out / "errors.png")
    print(f"Saved model.zip and errors.png in {args.out}")
