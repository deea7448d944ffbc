"""Land a noisy LunarLander with DQN and the latent. Saves the model, a learning curve and a GIF of a landing."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from PIL import Image
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_latent import GaussianNoiseWrapper, LatentAugmentedExtractor


def make_env(n_envs: int, seed: int, render_mode: str | None = None) -> VecEnv:
    def make_noisy_lander() -> gym.Env:
        return GaussianNoiseWrapper(gym.make("LunarLander-v3", render_mode=render_mode), std=0.01, clip=False)

    return VecFrameStack(make_vec_env(make_noisy_lander, n_envs, seed), n_stack=8)


def train_model(steps: int, seed: int, output_directory: Path) -> DQN:
    """Train until an evaluation reaches a mean return of 240 (200 counts as solved), and return the best model."""
    model = DQN(
        "MlpPolicy",
        make_env(1, seed),
        policy_kwargs=dict(
            features_extractor_class=LatentAugmentedExtractor,
            net_arch=[64, 64],
            optimizer_class=th.optim.AdamW,
            optimizer_kwargs=dict(weight_decay=0.15, fused=True),
        ),
        # The settings of hyperparams/dqn.yml, with a larger step budget for seeds that converge slowly
        learning_rate=LinearSchedule(1e-3, 0, 1),
        batch_size=128,
        buffer_size=40_000,
        learning_starts=250,
        gamma=0.994,
        n_steps=5,
        train_freq=4,
        gradient_steps=4,
        target_update_interval=120,
        exploration_initial_eps=0.15,
        exploration_final_eps=0.15,
        seed=seed,
    )
    eval_callback = EvalCallback(
        make_env(20, seed + 10_000),
        StopTrainingOnRewardThreshold(240),
        n_eval_episodes=20,
        eval_freq=min(2_500, steps),
        log_path=str(output_directory),
        best_model_save_path=str(output_directory),
        verbose=0,
    )
    model.learn(steps, eval_callback, progress_bar=True)
    # With the saved buffer class, SB3 would wrongly warn that n_steps is ignored.
    return DQN.load(output_directory / "best_model.zip", custom_objects={"replay_buffer_class": None})


def save_learning_curve(output_directory: Path) -> None:
    evaluations = np.load(output_directory / "evaluations.npz")
    figure = Figure(layout="constrained")
    ax = figure.add_subplot(xlabel="Environment steps", ylabel="Mean return", title="DQN on noisy LunarLander")
    ax.plot(evaluations["timesteps"], evaluations["results"].mean(axis=1), marker=".")
    ax.axhline(200, color="black", linestyle="--")
    figure.savefig(output_directory / "learning_curve.png")


def save_landing_gif(model: DQN, seed: int, output_directory: Path) -> None:
    env = make_env(1, seed, "rgb_array")
    observation, done, frames = env.reset(), False, []
    while not done:
        frames.append(Image.fromarray(env.render()).reduce(2))
        observation, _, (done,), _ = env.step(model.predict(observation, deterministic=True)[0])
    frames[0].save(output_directory / "landing.gif", save_all=True, append_images=frames[1::2], duration=40, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=140_000, help="the maximum number of training steps")
    parser.add_argument("--out", type=Path, default=Path("output/lunar_lander"))
    args = parser.parse_args()

    th.set_num_threads(1)  # faster for networks this small
    model = train_model(args.steps, args.seed, args.out)
    mean, std = evaluate_policy(model, make_env(10, args.seed + 20_000), n_eval_episodes=50)
    print(f"Mean return on 50 new episodes: {mean:.0f} +/- {std:.0f}, after {model.num_timesteps:,} steps")
    save_learning_curve(args.out)
    save_landing_gif(model, args.seed, args.out)
    print(f"Saved best_model.zip, learning_curve.png and landing.gif in {args.out}")
