"""Swing up and balance a pendulum from a noisy reading of its angle alone. Plots the observer's estimates."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_latent import GaussianNoiseWrapper, LatentAugmentedExtractor, SensorHistoryWrapper

REWARD_THRESHOLD = -220  # the mean return above which the pendulum counts as balanced


def make_env(noise_std: float = 0.03) -> gym.Env:
    """Return a pendulum whose observation is the noisy cosine and sine of its angle, without the angular velocity."""
    env = gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda state: state[:2], gym.spaces.Box(-1, 1, (2,))
    )
    return Monitor(SensorHistoryWrapper(GaussianNoiseWrapper(env, std=noise_std, clip=False)))


def make_model(env: gym.Env, seed: int, rollout_steps: int = 500) -> SAC:
    extractor_kwargs = dict(
        features_extractor_class=LatentAugmentedExtractor, features_extractor_kwargs=dict(rollout_steps=rollout_steps)
    )
    return SAC(
        "MlpPolicy",
        env,
        policy_kwargs=dict(extractor_kwargs, net_arch=[64, 64], optimizer_kwargs=dict(fused=True)),
        learning_rate=3e-3,
        buffer_size=50_000,
        batch_size=128,
        gamma=0.98,
        tau=0.05,
        gradient_steps=2,
        ent_coef="auto_0.2",
        seed=seed,
    )


def save_plot(model: SAC, seed: int, path: Path, steps: int = 120) -> None:
    env = make_env()
    history = env.reset(seed=seed)[0]
    while np.cos(env.unwrapped.state[0]) > -0.9:  # begin with the pendulum hanging
        history = env.reset()[0]
    histories, states = [], []
    for _ in range(steps):
        histories.append(history)
        states.append(env.unwrapped.state)
        history = env.step(model.predict(history, deterministic=True)[0])[0]
    observer, (angles, speeds) = model.actor.features_extractor.encoder, np.transpose(states)
    readings = observer.window.newest_reading(np.array(histories)).T
    levels, rates = (estimate.T for estimate in observer.estimate(np.array(histories)))
    measured_speeds = np.diff(np.unwrap(np.arctan2(readings[1], readings[0])), prepend=np.nan) / env.unwrapped.dt
    estimated_speeds = (levels[0] * rates[1] - levels[1] * rates[0]) / env.unwrapped.dt

    figure = Figure(figsize=(8, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    for ax, measured, estimated, true in [
        (top, readings[1], levels[1], np.sin(angles)),
        (bottom, measured_speeds, estimated_speeds, speeds),
    ]:
        ax.plot(measured, ".", color="gray", label="From the readings")
        ax.plot(true, color="black", linewidth=1, zorder=3, label="True")
        ax.plot(estimated, color="tab:orange", label="The observer's estimate")
    top.set(ylabel="Sine of the angle")
    bottom.set(ylabel="Unmeasured speed (rad/s)", xlabel="Step")
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=4_000)
    parser.add_argument("--out", type=Path, default=Path("output/noisy_pendulum"))
    args = parser.parse_args()

    th.set_num_threads(1)  # faster for networks this small
    model = make_model(make_env(), args.seed).learn(args.steps, progress_bar=True)
    eval_env = make_env()
    eval_env.reset(seed=args.seed + 10_000)
    mean, std = evaluate_policy(model, eval_env, n_eval_episodes=20)
    print(f"Mean return on 20 new episodes: {mean:.0f} +/- {std:.0f}. Above {REWARD_THRESHOLD}, it is balanced.")
    args.out.mkdir(parents=True, exist_ok=True)
    model.save(args.out / "model.zip")
    save_plot(model, args.seed + 20_000, args.out / "estimate.png")
    print(f"Saved model.zip and estimate.png in {args.out}")
