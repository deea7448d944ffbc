"""The alternation of plant episodes and training, and the selection of the best policy."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.data.transitions import Transitions
from sb3_latent.file_io import write_atomically
from sb3_latent.markdown import Row
from sb3_latent.pretraining.observer.action_timing import check_action_timing
from sb3_latent.pretraining.observer.excitation import UninformativeLogError
from sb3_latent.pretraining.observer.window_dataset import build_window_dataset
from sb3_latent.sensors.fallback import find_fallback
from sb3_latent.surrogate.algorithms import AlgorithmSettings
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.evaluation import MAX_SEGMENT_LENGTH, evaluate_controller, evaluate_log, wrap_model
from sb3_latent.surrogate.model_builder import train_model
from sb3_latent.surrogate.objective import Objective, StepFunction, check_step_functions
from sb3_latent.surrogate.policy_trainer import WarmStart
from sb3_latent.surrogate.report import create_report
from sb3_latent.surrogate.rounds.authority import assess_episode, compute_authority
from sb3_latent.surrogate.rounds.journal import Episode, Journal
from sb3_latent.surrogate.rounds.plant_runner import MIN_ROUND_STEPS, PlantRunner
from sb3_latent.surrogate.rounds.reward_model import fit_reward
from sb3_latent.surrogate.rounds.termination_model import fit_termination
from sb3_latent.surrogate.schedules import EXPLORATION, FROM_LOG, REFINEMENT
from sb3_latent.surrogate.task import PlantTask, create_task, fit_task, get_model_window

_ROUND_GROWTH = 0.3


def compute_round_length(step_count: int) -> int:
    """:param step_count: The number of steps so far, including those of a log."""
    return max(MIN_ROUND_STEPS, int(_ROUND_GROWTH * step_count))


@dataclass
class RoundRunner:
    """
    All state is in ``journal`` and in the saved policies, so a new instance continues where an earlier one stopped.

    A policy's id is the number of plant steps that it was trained on.

    :param log: A controller's transitions, in the environment's channels.
    """

    env: gym.Env
    settings: AlgorithmSettings
    journal: Journal = field(default_factory=Journal)
    log: Transitions | None = None
    reward_function: StepFunction | None = None
    termination_function: StepFunction | None = None
    surrogate_steps: int | None = None
    output_directory: Path | None = None
    seed: int = 0
    progress_bar: bool = False
    _models: dict[int, BaseAlgorithm] = field(default_factory=dict, init=False)
    _tasks: dict[int, PlantTask] = field(default_factory=dict, init=False)

    @property
    def _has_fallback(self) -> bool:
        return find_fallback(self.env) is not None

    @property
    def _has_controller(self) -> bool:
        return self.log is not None or self._has_fallback

    def run(self, max_step_count: int) -> None:
        """Run the remaining rounds. An exception has the plant's steps as its attribute ``transitions``."""
        try:
            for _ in self.iterate_rounds(max_step_count):
                pass
        except BaseException as error:
            if self.journal.episodes:
                vars(error)["transitions"] = self.get_transitions()
            raise

    def iterate_rounds(self, max_step_count: int) -> Iterator[BaseAlgorithm]:
        """Yield the best policy after each round."""
        journal, plant_runner = self.journal, PlantRunner(self.env, self.journal, self.seed)
        log_length = 0 if self.log is None else len(self.log)
        if not journal.step_count:
            channel_count = get_model_window(self.env).readings
            check_step_functions(self.reward_function, self.termination_function, channel_count, self.env.action_space)
            if self.log is not None and self._can_start_from_log(self.log):
                yield self.get_best_model() if journal.policy_records else self._train()
                self._check_first_policy()
        while True:
            policy_id = max(journal.policy_records, default=None)
            first_step = policy_id or 0
            last_step = min(first_step + compute_round_length(first_step + log_length), max_step_count)
            while journal.step_count < last_step:
                # Episodes under a controller are compared with each other, so a round does not cut them short.
                self._run_episode(plant_runner, policy_id, max_step_count if self._has_controller else last_step)
            if journal.step_count == policy_id:
                return
            yield self._train()

    def _run_episode(self, plant_runner: PlantRunner, policy_id: int | None, max_step_count: int) -> None:
        model = None if policy_id is None else self._get_model(policy_id)
        is_limited = model is not None and self._has_fallback
        authority = compute_authority(self.journal.episodes) if is_limited else 1.0
        plant_runner.run_episode(model, policy_id, authority, max_step_count)
        if is_limited:
            task = next(iter(self._tasks.values()), None) or self.get_task()
            self.journal.append("assessment", is_acceptable=assess_episode(task, self.journal.episodes[-1]))

    def _can_start_from_log(self, log: Transitions) -> bool:
        """
        Return whether the first policy is trained on the log alone, and otherwise the fallback's controller acts first.

        Raise ``ValueError`` if the log is invalid, or if neither is possible.
        """
        env = self.env
        check_action_timing(build_window_dataset(log, get_model_window(env), env.action_space, self.seed), log)
        if self._has_fallback and self.reward_function is None:  # the controller's rewards have to be measured
            return False
        try:
            self._tasks = {0: create_task(env, log, self.reward_function, self.termination_function, self.seed)}
        except UninformativeLogError:
            if not self._has_fallback:
                raise
        return bool(self._tasks)

    def _check_first_policy(self) -> None:
        """Raise ``ValueError`` if a policy that is not recommended would act on the plant with no limit."""
        if self._has_fallback:
            return
        if reason := create_report(self.get_task(), wrap_model(self.get_best_model())).rejection_reason:
            raise ValueError(
                f"No plant step was taken, because the policy from the log is not recommended: {reason}. Wrap the "
                "plant in FallbackControllerWrapper, which limits the policy's authority, or record a longer log."
            )

    def get_best_model(self) -> BaseAlgorithm:
        return self._get_model(self.journal.best_policy_id)

    def get_transitions(self) -> Transitions:
        """Return the log, followed by the plant's episodes."""
        parts = [episode.to_transitions() for episode in self.journal.episodes]
        return replace(
            Transitions.concatenate([self.log, *parts] if self.log else parts), env_steps=self.journal.step_count
        )

    def get_task(self) -> PlantTask:
        """Return the model and the objective that are fitted to all steps so far."""
        if self.journal.step_count not in self._tasks:
            self._tasks = {self.journal.step_count: self._fit_task()}
        return self._tasks[self.journal.step_count]

    def _fit_task(self) -> PlantTask:
        env, episodes = self.env, self.journal.episodes
        dataset = PlantDataset.from_transitions(self.get_transitions(), get_model_window(env), env.action_space)
        policy_step_count = sum(len(episode.rewards) for episode in episodes if episode.policy_id is not None)
        dataset = replace(dataset, baseline_step_count=len(dataset) - policy_step_count)
        if not self._has_controller:
            lengths = [len(episode.rewards) for episode in episodes if episode.is_truncated]
            dataset = replace(dataset, random_episode_length=min([MAX_SEGMENT_LENGTH, *lengths]))
        reward_function, termination_function = self.reward_function, self.termination_function
        if episodes:
            rewards = np.concatenate([episode.rewards for episode in episodes])
            is_terminal = np.concatenate([_mark_terminal_step(episode) for episode in episodes])
            steps = np.arange(len(dataset) - len(rewards), len(dataset))
            termination_function = termination_function or fit_termination(dataset, steps, is_terminal, self.seed)
            reward_function = reward_function or fit_reward(
                dataset, steps, rewards, is_terminal, termination_function, self.seed
            )
        return fit_task(env, dataset, Objective.create(dataset, reward_function, termination_function), self.seed)

    def _train(self) -> BaseAlgorithm:
        """Train and record a policy on all steps so far, and return the best one."""
        task, records, policy_id = self.get_task(), self.journal.policy_records, self.journal.step_count
        earlier_ids, warm_start = [], None
        if records:
            earlier_ids = [self.journal.best_policy_id, max(records)]
            warm_start = WarmStart(self.get_best_model(), records[earlier_ids[0]]["move_weight"])
        schedule = (REFINEMENT if records else FROM_LOG) if self._has_controller else EXPLORATION
        step_count = self.surrogate_steps or int(schedule.step_fraction * self.settings.step_count)
        self._models[policy_id], move_weight = train_model(
            self.env, self.get_transitions(), task, self.settings, step_count, self.seed, self.progress_bar, schedule,
            warm_start,
        )  # fmt: skip
        if self.output_directory is not None:
            with write_atomically(self._get_path(policy_id)) as temporary_path:
                self._models[policy_id].save(temporary_path)

        rewards = {index: self._estimate_reward(task, index) for index in {*earlier_ids, policy_id}}
        if schedule.selection_margin:
            baseline_reward = evaluate_log(task.dataset, task.objective).rewards.mean()
            rewards[policy_id] += schedule.selection_margin * abs(max(rewards.values()) - baseline_reward)
        best_id = max(rewards, key=lambda index: (rewards[index], index))
        self.journal.append("policy", policy_id=policy_id, best_id=best_id, move_weight=move_weight)
        self._models = {index: self._models[index] for index in (best_id, policy_id)}
        return self._models[best_id]

    def _estimate_reward(self, task: PlantTask, policy_id: int) -> float:
        """Return the latest model's prediction, or the reward of the episodes with full authority if that is lower."""
        controller = wrap_model(self._get_model(policy_id))
        reward = float(evaluate_controller(task.test_plant, task.objective, controller).rewards.mean())
        episodes = self.journal.episodes
        is_measured = [episode.policy_id == policy_id and episode.authority == 1 for episode in episodes]
        if not any(is_measured):
            return reward
        is_measured_step = np.repeat(is_measured, [len(episode.rewards) for episode in episodes])
        return min(reward, task.objective.evaluate_log(task.dataset)[-len(is_measured_step) :][is_measured_step].mean())

    def _get_path(self, policy_id: int) -> Path:
        assert self.output_directory is not None
        return self.output_directory / "rounds" / f"policy_{policy_id}.zip"

    def _get_model(self, policy_id: int) -> Any:
        if policy_id not in self._models:
            self._models[policy_id] = self.settings.get_class().load(self._get_path(policy_id), self.env, device="cpu")
        return self._models[policy_id]


def build_round_rows(journal: Journal) -> list[Row]:
    """Return the report's table of what was measured on the plant."""
    rows = []
    for policy_id in dict.fromkeys(episode.policy_id for episode in journal.episodes):
        episodes = [episode for episode in journal.episodes if episode.policy_id == policy_id]
        rewards = np.concatenate([episode.rewards for episode in episodes])
        name = "Baseline" if policy_id is None else f"After {policy_id:,} steps"
        rows.append(
            {
                "Policy": name + " (selected)" * (policy_id == journal.best_policy_id),
                "Steps": f"{len(rewards):,}",
                "Episodes": str(len(episodes)),
                "Reward per step": f"{rewards.mean():.4g}",
                "Worst return": f"{min(sum(episode.rewards) for episode in episodes):.4g}",
                "Authority": f"{episodes[-1].authority:.0%}",
                "Fallback steps": str(sum(episode.fallback_step_count for episode in episodes)),
            }
        )
    return rows


def _mark_terminal_step(episode: Episode) -> np.ndarray:
    return np.append(np.zeros(len(episode.rewards) - 1, bool), episode.is_terminated)
