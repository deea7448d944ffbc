"""Training and evaluation of one arm with one seed."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from sb3_latent.comparison.builders.model_builder import ExperimentBuilder
from sb3_latent.comparison.jobs.evaluation_callback import EvaluationCallback, EvaluationConfig, StopTraining
from sb3_latent.comparison.jobs.learning_cost import read_learning_cost
from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES, get_evaluation_seed, get_training_seed
from sb3_latent.features.encoder_factory import clear_encoder_cache

RunResult = dict[str, Any]
_VERSIONED_PACKAGES = ("sb3_latent", "stable_baselines3", "sb3_contrib", "rl_zoo3", "gymnasium", "torch", "numpy")


@dataclass(frozen=True)
class TrainingJob:
    arm: str
    seed: int
    builder: ExperimentBuilder
    evaluation_config: EvaluationConfig
    save_model: bool

    @property
    def name(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    def __call__(self, temporary_directory: str, report_progress: Callable[[], None]) -> RunResult:
        clear_encoder_cache()  # so that every run's time includes pretraining, regardless of the worker's previous jobs
        start_time, n_timesteps = time.perf_counter(), self.builder.n_timesteps
        with closing(self.builder.build_resources(get_training_seed(self.seed), temporary_directory)) as resources:
            setup_seconds = time.perf_counter() - start_time
            encoder = resources.get_encoder()
            pretraining_steps = 0 if encoder is None else encoder.env_steps
            callback = EvaluationCallback(
                resources.eval_env,
                self.evaluation_config,
                n_timesteps,
                pretraining_steps,
                self.seed,
                self.save_model,
                report_progress,
            )
            with suppress(StopTraining), _send_heartbeats(resources.model, report_progress):
                resources.learn(callback)
            is_stopped = self.evaluation_config.stop_when_solved and callback.solved_at is not None
            if not is_stopped and resources.model.num_timesteps < n_timesteps:  # Zoo suppresses KeyboardInterrupt
                raise RuntimeError(
                    f"Training stopped at step {resources.model.num_timesteps}, expected {n_timesteps} steps."
                )
            return {**self._build_result(callback, setup_seconds), **read_learning_cost(callback.training_env)}

    def _build_result(self, callback: EvaluationCallback, setup_seconds: float) -> RunResult:
        seconds, seconds_to_solve = round(setup_seconds + callback.get_training_seconds(), 2), callback.seconds_to_solve
        final_return = callback.solved_return
        if final_return is None or not self.evaluation_config.stop_when_solved:
            returns, _ = callback.run_episodes(get_evaluation_seed(self.seed, 0), EVAL_EPISODES + CONFIRMATION_EPISODES)
            final_return = float(np.mean(returns))
        return {
            "solved_at": callback.solved_at,
            "budget": callback.n_timesteps + callback.pretraining_steps,
            "final_return": final_return,
            "seconds": seconds,
            "seconds_to_solve": seconds if seconds_to_solve is None else round(setup_seconds + seconds_to_solve, 2),
            "device": str(callback.model.device),
            "versions": {package: version(package) for package in _VERSIONED_PACKAGES},
            "timesteps": callback.timesteps,
            "results": callback.returns,
            "ep_lengths": callback.episode_lengths,
            "files": callback.best_model_files,
        }


@contextmanager
def _send_heartbeats(model: Any, report_progress: Callable[[], None]) -> Iterator[None]:
    """
    Call ``report_progress`` while ``model.num_timesteps`` increases.

    This uses a thread because callbacks are not called during the encoder's warm-up rollouts.
    """
    stop_event = threading.Event()

    def poll_timesteps(timesteps: int = 0) -> None:
        while not stop_event.wait(0.3):
            if timesteps != (timesteps := model.num_timesteps):
                report_progress()

    threading.Thread(target=poll_timesteps, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
