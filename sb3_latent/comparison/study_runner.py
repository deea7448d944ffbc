"""Execution of a study: trace the environments, evaluate the controller, and train the missing runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tqdm.auto import tqdm

from sb3_latent.comparison.builders.arms import BASELINE
from sb3_latent.comparison.builders.dry_run import ArmPlan
from sb3_latent.comparison.builders.fingerprint import NONDETERMINISTIC_TRACE, TraceJob
from sb3_latent.comparison.executors.base_executor import BaseExecutor, JobT
from sb3_latent.comparison.jobs.controller_job import Controller, ControllerJob
from sb3_latent.comparison.jobs.evaluation_callback import EvaluationConfig
from sb3_latent.comparison.jobs.rounds_job import RoundsJob, count_rounds
from sb3_latent.comparison.jobs.training_job import TrainingJob
from sb3_latent.comparison.results.statistics import compute_iqm
from sb3_latent.comparison.results.study_store import FORMAT_VERSION, Study, read_manifest
from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES, check_seeds_independent
from sb3_latent.file_io import PathLike


@dataclass(frozen=True)
class StudyRunner:
    """
    :param named_controller: The controller's name and the controller.
    :param controller_sets_threshold: Whether the controller's return replaces ``evaluation_config.threshold``.
    """

    study_directory: PathLike
    plans: dict[str, ArmPlan]
    seeds: list[int]
    task: dict[str, Any]
    evaluation_config: EvaluationConfig
    named_controller: tuple[str, Controller] | None
    controller_sets_threshold: bool
    save_models: bool
    timeout: float | None
    progress_bar: bool
    verbose: int

    def run_missing_jobs(self, executor: BaseExecutor) -> Study:
        manifest = read_manifest(self.study_directory) or {}
        config, controller_record = self.evaluation_config, None
        if self.controller_sets_threshold and manifest:
            config = replace(config, threshold=manifest["task"]["threshold"])
        # The checks that need no worker process come first, because they are fast.
        study = self._open_study(config, {name: plan.settings for name, plan in self.plans.items()})
        finished_seeds = {arm: study.get_finished_seeds(arm) for arm in study.arms}
        check_seeds_independent(set(self.seeds).union(*finished_seeds.values()))
        missing_runs = [(arm, seed) for seed in self.seeds for arm in self.plans if seed not in finished_seeds[arm]]
        if study.version < FORMAT_VERSION:
            if missing_runs or self.named_controller:
                raise ValueError(
                    f"out='{self.study_directory}' was written by sb3_latent 0.1.0, whose runs shared episodes between "
                    "seeds. It can be reported with its stored arms and seeds, and takes no new runs. Use a new "
                    "directory for other arms, seeds or a controller."
                )
            return study

        if self.verbose and (missing_runs or self.named_controller):
            print(self._describe_evaluations([arm for arm, _ in missing_runs]), flush=True)
        settings = self._trace_environments(executor, study)
        if self.named_controller is not None:
            controller_record = self._evaluate_controller(executor, *self.named_controller, study.controller or {})
        if controller_record and self.controller_sets_threshold:
            returns = [controller_record["returns"][str(seed)] for seed in controller_record["first_seeds"]]
            threshold = float(compute_iqm(returns))
            nondeterministic = any(arm["trace"] == NONDETERMINISTIC_TRACE for arm in settings.values())
            if config.threshold is None or not (
                nondeterministic or math.isclose(threshold, config.threshold, rel_tol=1e-4)
            ):
                config = replace(config, threshold=threshold)
        study = self._open_study(config, settings, controller_record)
        study.write_manifest()

        job_classes = {arm: RoundsJob if plan.learns_in_rounds else TrainingJob for arm, plan in self.plans.items()}
        jobs = [
            job_classes[arm](arm, seed, self.plans[arm].builder, config, self.save_models) for arm, seed in missing_runs
        ]
        finished_count = len(self.seeds) * len(self.plans) - len(jobs)
        for job, result in self._run_jobs(executor, jobs, "Runs", finished_count):
            study.save_result(job.arm, job.seed, result)
        return study

    def _describe_evaluations(self, arms: list[str]) -> str:
        """:param arms: The arm of each run."""
        plans, config = [self.plans[arm] for arm in arms], self.evaluation_config
        evaluation_count = sum(
            count_rounds(plan.builder.n_timesteps)
            if plan.learns_in_rounds
            else plan.builder.n_timesteps // config.eval_freq
            for plan in plans
        )
        final_count = len(plans) + len(self.seeds) * (self.named_controller is not None)
        episode_count = evaluation_count * EVAL_EPISODES + final_count * (EVAL_EPISODES + CONFIRMATION_EPISODES)
        lengths = [plan.max_episode_steps or math.inf for plan in self.plans.values()]
        cost = f"and {episode_count * max(lengths):,} steps" if max(lengths) < math.inf else "which have no time limit"
        text = (
            f"{len(plans):,} runs will train for up to {sum(plan.builder.n_timesteps for plan in plans):,} environment "
            f"steps. Their evaluations will take up to {episode_count:,} episodes {cost}"
        )
        if config.threshold is None and not self.controller_sets_threshold:
            return f"{text}."
        return f"{text}, plus {CONFIRMATION_EPISODES} episodes to confirm each that meets the threshold."

    def _open_study(
        self, config: EvaluationConfig, settings: dict[str, Any], controller_record: dict[str, Any] | None = None
    ) -> Study:
        return Study(self.study_directory, {**self.task, **config.to_record()}, settings, controller_record)

    def _run_jobs(
        self, executor: BaseExecutor, jobs: Sequence[JobT], title: str, finished_count: int = 0
    ) -> Iterator[tuple[JobT, dict[str, Any]]]:
        total, disable = finished_count + len(jobs), not (self.progress_bar and jobs)
        with tqdm(desc=title, total=total, initial=finished_count, smoothing=0, disable=disable) as progress_bar:
            for job, result in executor.run_jobs(jobs, self.timeout, progress_bar.set_postfix_str):
                yield job, result
                progress_bar.update()

    def _trace_environments(self, executor: BaseExecutor, study: Study) -> dict[str, dict[str, Any]]:
        """Return each arm's settings with the key ``trace`` added."""
        settings = {name: dict(plan.settings) for name, plan in self.plans.items()}
        jobs = [TraceJob(name, plan.builder) for name, plan in self.plans.items()]
        for job, result in self._run_jobs(executor, jobs, "Checks"):
            if "error" in result and study.arms[job.arm].get("trace") is not None:
                raise RuntimeError(
                    f"The environment of arm {job.arm!r} worked when the study was created and now raises an error. "
                    f"{result['error']}"
                )
            settings[job.arm]["trace"] = result.get("trace")  # None on error, which the training jobs then report
        return settings

    def _evaluate_controller(
        self, executor: BaseExecutor, name: str, controller: Controller, stored_record: dict[str, Any]
    ) -> dict[str, Any]:
        """Evaluate the seeds of ``stored_record`` again as well, because a changed controller cannot be detected."""
        builder = self.plans.get(BASELINE, next(iter(self.plans.values()))).builder
        returns = dict.fromkeys(sorted({*self.seeds, *map(int, stored_record.get("returns", ()))}))
        step_rewards = {}
        jobs = [ControllerJob(controller, seed, builder) for seed in returns]
        for job, result in self._run_jobs(executor, jobs, "Controller"):
            if "error" in result:
                raise ValueError(f"controller {name!r} failed on seed {job.seed}. {result['error']}")
            returns[job.seed], step_rewards[job.seed] = result["return"], result["step_reward"]
        # The threshold is computed from the study's initial seeds, so that adding seeds does not change it.
        first_seeds = stored_record.get("first_seeds", list(returns))
        return {
            "name": name,
            "returns": {str(seed): returns[seed] for seed in returns},
            "first_seeds": first_seeds,
            "step_reward": sum(step_rewards[seed] for seed in returns) / len(returns),
        }
