"""Evaluation of a user-supplied fixed policy, such as a PID controller."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.comparison.builders.model_builder import ExperimentBuilder
from sb3_latent.comparison.jobs.episode_runner import run_episode
from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES, get_evaluation_seed, get_training_seed
from sb3_latent.controllers import Controller, convert_to_action, start_episode


@dataclass(frozen=True)
class ControllerJob:
    """Evaluates the controller on the episodes of each arm's final evaluation for ``seed``."""

    controller: Controller
    seed: int
    builder: ExperimentBuilder

    @property
    def name(self) -> str:
        return f"controller, seed {self.seed}"

    def __call__(self, temporary_directory: str, report_progress: Callable[[], None]) -> dict[str, Any]:
        episodes = []
        with closing(self.builder.build_resources(get_training_seed(self.seed), temporary_directory)) as resources:
            for episode in range(EVAL_EPISODES + CONFIRMATION_EPISODES):
                episodes.append(self._evaluate_episode(resources.eval_env, get_evaluation_seed(self.seed, 0) + episode))
                report_progress()
        returns, lengths = zip(*episodes, strict=True)
        if not np.isfinite(returns).all():
            raise FloatingPointError(f"The controller's returns must be finite, got {returns}.")
        return {"return": float(np.mean(returns)), "step_reward": sum(returns) / sum(lengths)}

    def _evaluate_episode(self, env: VecEnv, seed: int) -> tuple[float, int]:
        """Return the episode's return and its length."""
        controller = start_episode(self.controller)
        episode_return, length = 0.0, 0
        steps = run_episode(env, seed, lambda reading: convert_to_action(controller(reading), env.action_space))
        for _, reward, info in steps:
            length += 1
            # Prefer the Monitor's return, as SB3's evaluate_policy does for the arms.
            episode_return = info["episode"]["r"] if "episode" in info else episode_return + reward
        return float(episode_return), length
