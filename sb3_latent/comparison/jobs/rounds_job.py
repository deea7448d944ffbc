"""A run of the arm ``rounds``, which learns as ``pretrain_policy`` does."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent.comparison.builders.model_builder import ExperimentResources
from sb3_latent.comparison.jobs.evaluation_callback import EvaluationCallback, StopTraining
from sb3_latent.comparison.jobs.learning_cost import summarize_learning_cost
from sb3_latent.comparison.jobs.training_job import RunResult, TrainingJob
from sb3_latent.comparison.seeding import get_training_seed
from sb3_latent.surrogate.algorithms import AlgorithmSettings, get_algorithm_settings
from sb3_latent.surrogate.pretrain import check_plant
from sb3_latent.surrogate.rounds.round_runner import RoundRunner, compute_round_length
from sb3_latent.wrapper_chain import get_wrapper_chain


def resolve_plant(resources: ExperimentResources) -> tuple[gym.Env, AlgorithmSettings]:
    """Return the first training environment, without normalization or frame stacking, and the algorithm's settings."""
    base_env, *wrappers = get_wrapper_chain(resources.model.env)
    unsupported_envs: list[Any] = [env for env in wrappers if not isinstance(env, VecNormalize | VecFrameStack)]
    if unsupported_envs or not isinstance(base_env, DummyVecEnv):
        raise ValueError(
            f"It steps one Gymnasium environment, so it cannot use {type([*unsupported_envs, base_env][0]).__name__}. "
            "Use a DummyVecEnv with Gymnasium wrappers."
        )
    check_plant(plant := base_env.envs[0])
    return plant, get_algorithm_settings(type(resources.model).__name__.lower(), plant.action_space)


def count_rounds(max_step_count: int) -> int:
    step_count = round_count = 0
    while step_count < max_step_count:
        step_count, round_count = step_count + compute_round_length(step_count), round_count + 1
    return round_count


@dataclass(frozen=True)
class RoundsJob(TrainingJob):
    """Uses only the builder's environments, and evaluates after each round."""

    def __call__(self, temporary_directory: str, report_progress: Callable[[], None]) -> RunResult:
        seed, n_timesteps, start_time = get_training_seed(self.seed), self.builder.n_timesteps, time.perf_counter()
        with closing(self.builder.build_resources(seed, temporary_directory)) as resources:
            setup_seconds = time.perf_counter() - start_time
            runner = RoundRunner(*resolve_plant(resources), seed=seed)
            callback = EvaluationCallback(
                resources.eval_env.unwrapped, self.evaluation_config, n_timesteps, 0, self.seed, self.save_model,
                report_progress,
            )  # fmt: skip
            with suppress(StopTraining):
                for model in runner.iterate_rounds(n_timesteps):
                    callback.init_callback(model)
                    callback.evaluate_model(runner.journal.step_count)
            episodes = runner.journal.episodes
            learning_cost = summarize_learning_cost(
                [sum(episode.rewards) for episode in episodes if episode.is_terminated or episode.is_truncated],
                sum(sum(episode.rewards) for episode in episodes),
                runner.journal.step_count,
                [runner.env],
            )
            return {**self._build_result(callback, setup_seconds), **learning_cost}
