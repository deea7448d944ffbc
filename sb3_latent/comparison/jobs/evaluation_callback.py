"""Periodic evaluation during training, and the criterion for a solved run."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable import evaluation as maskable_evaluation
from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES, get_evaluation_seed
from sb3_latent.export.checkpoint import create_checkpoint
from sb3_latent.wrapper_chain import get_wrapper_chain


@dataclass(frozen=True)
class EvaluationConfig:
    threshold: float | None
    eval_freq: int
    stop_when_solved: bool

    def to_record(self) -> dict[str, Any]:
        """Return the entries stored under ``task`` in ``study.json`` and ``summary.json``."""
        return {"threshold": self.threshold, "eval_freq": self.eval_freq, "stop_when_solved": self.stop_when_solved}


class StopTraining(Exception):
    """Raised to end training, because ARS ignores a callback that returns False."""


class EvaluationCallback(BaseCallback):
    """
    Evaluate the model at each multiple of ``config.eval_freq``, up to ``n_timesteps``.

    :param pretraining_steps: Environment steps used to pretrain the encoder. They are added to all reported steps.
    :param run_seed: Seed of the run, which determines the evaluation episodes.
    :param save_best_model: Whether to keep the files of the model with the best evaluation in ``best_model_files``.
    :param report_progress: Called after each batch of episodes.
    """

    def __init__(
        self,
        eval_env: VecEnv,
        config: EvaluationConfig,
        n_timesteps: int,
        pretraining_steps: int,
        run_seed: int = 0,
        save_best_model: bool = False,
        report_progress: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.eval_env, self.config, self.run_seed = eval_env, config, run_seed
        self.n_timesteps, self.pretraining_steps = n_timesteps, pretraining_steps
        self.save_best_model, self.report_progress = save_best_model, report_progress
        self.timesteps: list[int] = []
        self.returns: list[list[float]] = []
        self.episode_lengths: list[list[int]] = []
        self.solved_at: int | None = None
        self.solved_return: float | None = None
        self.seconds_to_solve: float | None = None
        self.best_model_files: dict[str, bytes] = {}
        self._next_eval_step = config.eval_freq
        self._start_time = time.perf_counter()

    def get_training_seconds(self) -> float:
        """Return the time since this callback was created, excluding the periodic evaluations."""
        return time.perf_counter() - self._start_time

    def run_episodes(self, first_seed: int, episode_count: int) -> tuple[list[float], list[int]]:
        """Return the returns and lengths of ``episode_count`` episodes with consecutive seeds from ``first_seed``."""
        if not all(parameter.isfinite().all() for parameter in self.model.policy.parameters()):
            raise FloatingPointError(
                f"The policy's weights are not finite at step {self.num_timesteps}. Check the observations for NaN, "
                "or lower learning_rate."
            )
        _sync_normalizers(self.training_env, self.eval_env)
        module = maskable_evaluation if isinstance(self.model, MaskablePPO) else evaluation
        returns: list[Any] = []
        lengths: list[Any] = []
        while remaining_count := episode_count - len(returns):
            batch_size = min(remaining_count, self.eval_env.num_envs)
            # With fewer episodes than environments, evaluate_policy uses the last environments.
            self.eval_env.seed(first_seed + len(returns) - (self.eval_env.num_envs - batch_size))
            batch: Any = module.evaluate_policy(
                self.model, self.eval_env, batch_size, return_episode_rewards=True, warn=False
            )
            returns, lengths = returns + batch[0], lengths + batch[1]
            self.report_progress()
        if not np.isfinite(returns).all():
            raise FloatingPointError(f"Evaluation returns must be finite, got {returns} at step {self.num_timesteps}.")
        return list(map(float, returns)), list(map(int, lengths))

    def _on_step(self) -> bool:
        if not np.isfinite(rewards := self.locals.get("rewards", 0)).all():
            raise FloatingPointError(f"Rewards must be finite, got {rewards} at step {self.num_timesteps}.")
        if self.num_timesteps >= self._next_eval_step and self._next_eval_step <= self.n_timesteps:
            self._next_eval_step = (self.num_timesteps // self.config.eval_freq + 1) * self.config.eval_freq
            self.evaluate_model(self.num_timesteps + self.pretraining_steps)
        return True

    def evaluate_model(self, step_count: int) -> None:
        """Record an evaluation at ``step_count``. Raise ``StopTraining`` if the run is solved and must stop."""
        training_seconds = self.get_training_seconds()
        first_seed, threshold = get_evaluation_seed(self.run_seed, len(self.returns) + 1), self.config.threshold
        returns, lengths = self.run_episodes(first_seed, EVAL_EPISODES)
        if self.save_best_model and all(np.mean(returns) >= np.mean(previous) for previous in self.returns):
            self.best_model_files = create_checkpoint(self.model)
        self.timesteps.append(step_count)
        self.returns.append(returns)
        self.episode_lengths.append(lengths)
        if threshold is not None and self.solved_at is None and np.mean(returns) >= threshold:
            confirmation_returns, _ = self.run_episodes(first_seed + EVAL_EPISODES, CONFIRMATION_EPISODES)
            if (mean_return := float(np.mean(returns + confirmation_returns))) >= threshold:
                self.solved_at, self.solved_return = self.timesteps[-1], mean_return
                self.seconds_to_solve = training_seconds
        self._start_time = time.perf_counter() - training_seconds  # excludes this evaluation
        if self.solved_at is not None and self.config.stop_when_solved:
            raise StopTraining


def _sync_normalizers(training_env: VecEnv, eval_env: VecEnv) -> None:
    """Copy the statistics of each normalizer in ``training_env`` to its counterpart in ``eval_env``, and freeze it."""
    sources, targets = (
        [wrapper for wrapper in get_wrapper_chain(env) if isinstance(wrapper, VecNormalize)]
        for env in (training_env, eval_env)
    )
    for source, target in zip(sources, targets, strict=True):
        target.training = target.norm_reward = False
        if source.norm_obs:
            target.obs_rms = deepcopy(source.obs_rms)
    for source_env in getattr(training_env.unwrapped, "envs", [])[:1]:
        for target_env in getattr(eval_env.unwrapped, "envs", []):
            wrapper_pairs = zip(get_wrapper_chain(source_env), get_wrapper_chain(target_env), strict=False)
            for source_wrapper, target_wrapper in wrapper_pairs:
                if isinstance(source_wrapper, NormalizeObservation):
                    target_wrapper.obs_rms, target_wrapper.update_running_mean = deepcopy(source_wrapper.obs_rms), False
