"""``compare``: validate the arguments, run the missing jobs and write the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal

import torch as th
from numpy.typing import ArrayLike

from sb3_latent.comparison.builders.arms import Arm
from sb3_latent.comparison.builders.dry_run import ArmPlan, build_arm_plan, get_shared_task
from sb3_latent.comparison.builders.model_builder import ExperimentBuilder, FunctionBuilder, ModelFactory
from sb3_latent.comparison.builders.zoo_builder import ZooBuilder
from sb3_latent.comparison.executors.base_executor import BaseExecutor
from sb3_latent.comparison.executors.local_executor import LocalExecutor
from sb3_latent.comparison.executors.worker_process import EnvRegistrations
from sb3_latent.comparison.jobs.evaluation_callback import EvaluationConfig
from sb3_latent.comparison.results import report
from sb3_latent.comparison.results.study_store import lock_study_directory
from sb3_latent.comparison.results.summary import Summary, summarize_study
from sb3_latent.comparison.study_runner import StudyRunner
from sb3_latent.console import escape_unencodable_output
from sb3_latent.controllers import Controller, resolve_controller
from sb3_latent.env_registry import import_packages
from sb3_latent.file_io import PathLike

_DEFAULT_EVALUATION_COUNT = 40


class AllRunsCrashedError(RuntimeError):
    pass


def compare(
    algo: str | ModelFactory,
    env: str | None = None,
    *,
    arms: Sequence[str] = ("baseline", "latent"),
    seeds: int | Iterable[int] = 10,
    out: PathLike = "report",
    conf_file: PathLike | None = None,
    hyperparams: dict[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    env_kwargs: dict[str, Any] | None = None,
    n_timesteps: int | None = None,
    noise: ArrayLike | Mapping[str, ArrayLike] | None = None,
    threshold: float | Literal["controller"] | None = None,
    controller: Controller | str | None = None,
    eval_freq: int | None = None,
    stop_when_solved: bool = False,
    save_models: bool = True,
    tag: str | None = None,
    timeout: float | None = None,
    device: str = "cpu",
    workers: int | None = None,
    ray_address: str | None = None,
    verbose: int = 1,
    progress_bar: bool = True,
) -> Summary:
    """
    Train each arm with each seed, write a report to ``out``, and return the contents of ``summary.json``.

    Runs that are already stored in ``out`` are skipped. A crashed run is reported, and is retried by the next call.

    :param algo: Name of an RL Zoo algorithm, or a function ``(policy_kwargs, seed) -> model`` that creates its own
        environment. A function requires ``n_timesteps`` and accepts no Zoo option except ``gym_packages``.
    :param env: Environment id for Zoo, or ``"package:id"``.
    :param arms: Variants to compare. The reference is ``baseline`` if it is present, otherwise the first arm.
    :param seeds: Number of seeds, starting at 0, or an iterable of seeds.
    :param out: Output directory of the study.
    :param conf_file: Zoo hyperparameter file. Defaults to Zoo's tuned hyperparameters.
    :param hyperparams: Values that override those of ``conf_file`` in every arm.
    :param gym_packages: Modules to import so that they register their environments.
    :param env_kwargs: Keyword arguments for the environment's constructor.
    :param n_timesteps: Number of training steps per run. Defaults to the value in ``conf_file``.
    :param noise: Standard deviation of unclipped sensor noise, as a scalar or per channel. Replaces the noise
        wrappers of the hyperparameter files.
    :param threshold: Mean return at which a run counts as solved, or ``"controller"`` for the return of
        ``controller``. Defaults to the environment's ``reward_threshold``, if it has one.
    :param controller: Fixed policy to evaluate alongside the arms: a callable that maps one raw observation to an
        action, or its import path ``"module:function"``. Before each episode, a class is instantiated and
        ``reset()`` is called if it exists.
    :param eval_freq: Number of steps between evaluations. Defaults to 1/40 of the first arm's ``n_timesteps``.
    :param stop_when_solved: Whether to stop each run once it is solved.
    :param save_models: Whether to save each run's best model in ``out``.
    :param tag: Label that is stored with the settings and must match when the study is resumed, such as a code
        version. It covers changes that the short environment trace cannot detect.
    :param timeout: Number of seconds without progress after which a run is terminated and counts as crashed.
    :param device: Device to train on. If ``algo`` is a function, it selects the device itself, and ``"cpu"`` hides
        the GPUs from it.
    :param workers: Number of local worker processes. Defaults to the number of CPU cores.
    :param ray_address: Address of a Ray cluster to use instead of local workers.
    :param verbose: Verbosity level: 0 for no output, 1 to print the number of steps in advance, and the result tables.
    :param progress_bar: Whether to display a progress bar.
    :raises RuntimeError: If every run crashes.
    """
    seed_list = list(range(seeds)) if isinstance(seeds, int) else list(dict.fromkeys(map(int, seeds)))
    if not seed_list or min(seed_list) < 0:
        raise ValueError(
            f"seeds must be a positive integer or a non-empty sequence of non-negative integers, got {seeds!r}."
        )
    if not arms or isinstance(arms, str):
        raise ValueError(f"arms must be a non-empty list of strings, got {arms!r}.")
    for name, count in {"n_timesteps": n_timesteps, "eval_freq": eval_freq, "workers": workers}.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}.")
    _check_options(threshold, controller, timeout)
    if device != "auto" and th.device(device).type == "cuda" and ray_address is None and not th.cuda.is_available():
        raise ValueError(f"device must be 'cpu' or 'auto' because CUDA is not available, got {device!r}.")
    named_controller = None if controller is None else resolve_controller(controller)
    import_packages(gym_packages)
    packages = [*gym_packages, *(env or "").split(":")[:-1]]
    parsed_arms = [Arm.parse(str(arm)) for arm in dict.fromkeys(arms)]

    builders: list[ExperimentBuilder]
    if callable(algo):
        zoo_options = {
            "env": env,
            "conf_file": conf_file,
            "hyperparams": hyperparams,
            "env_kwargs": env_kwargs,
            "noise": noise is not None,
            "a hyperparameter file in arms": any(arm.conf_file for arm in parsed_arms),
        }
        if n_timesteps is None or any(zoo_options.values()):
            raise ValueError(
                "If algo is a function, n_timesteps is required and Zoo options are not accepted, got "
                f"n_timesteps={n_timesteps} and the Zoo options {[name for name in zoo_options if zoo_options[name]]}."
            )
        builders = [FunctionBuilder(algo, arm.build_policy_kwargs({}), n_timesteps) for arm in parsed_arms]
    elif env is None:
        raise ValueError(f"env must be an environment id if algo is a name ({algo!r}), got None.")
    else:
        conf_path = None if conf_file is None else str(conf_file)
        options = (conf_path, hyperparams or {}, env_kwargs or {}, n_timesteps, noise, device)
        builders = [ZooBuilder.from_arm(arm, algo, env, *options) for arm in parsed_arms]
    plans = {arm.name: build_arm_plan(arm, builder) for arm, builder in zip(parsed_arms, builders, strict=True)}
    task = {**get_shared_task(plans), "tag": tag}
    evaluation_config = _create_evaluation_config(list(plans.values()), threshold, eval_freq, stop_when_solved)

    runner = StudyRunner(
        study_directory=out,
        plans=plans,
        seeds=seed_list,
        task=task,
        evaluation_config=evaluation_config,
        named_controller=named_controller,
        controller_sets_threshold=threshold == "controller",
        save_models=save_models,
        timeout=timeout,
        progress_bar=progress_bar,
        verbose=verbose,
    )
    registrations = EnvRegistrations.from_current_process(packages, task["env"])
    with lock_study_directory(out), closing(_create_executor(workers, ray_address, registrations, device)) as executor:
        study = runner.run_missing_jobs(executor)
        summary = summarize_study(study)
        report.write_report(summary, study.directory)

    failures = report.get_failures(summary)
    if verbose:
        with escape_unencodable_output():
            print(report.format_tables(summary, study.directory))
            for arm, seed, error in failures:
                print(f"{arm}, seed {seed}, crashed: {_get_last_line(error)}")
            print(f"Report: {study.directory / 'report.md'}")
    if len(failures) == sum(len(arm["runs"]) for arm in summary["arms"].values()):
        raise AllRunsCrashedError(
            f"Every run crashed. {_get_last_line(failures[0][2])} See {study.directory / 'report.md'}"
        )
    return summary


def _get_last_line(traceback: str) -> str:
    return traceback.strip().splitlines()[-1]


def _check_options(threshold: Any, controller: Any, timeout: float | None) -> None:
    if threshold == "controller":
        if controller is None:
            raise ValueError("threshold='controller' requires a controller (--controller), got controller=None.")
    elif threshold is not None and (isinstance(threshold, str) or not math.isfinite(threshold)):
        raise ValueError(f"threshold must be a finite number or 'controller', got {threshold!r}.")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, got {timeout}.")


def _create_evaluation_config(
    plans: list[ArmPlan], threshold: Any, eval_freq: int | None, stop_when_solved: bool
) -> EvaluationConfig:
    """For ``threshold="controller"``, the result's threshold is None until ``StudyRunner`` evaluates the controller."""
    threshold = plans[0].reward_threshold if threshold is None else threshold
    if threshold is None and stop_when_solved:
        raise ValueError(
            "stop_when_solved=True requires a threshold (--threshold), got None, and the environment declares no "
            "reward_threshold."
        )
    eval_freq = eval_freq or max(1, plans[0].builder.n_timesteps // _DEFAULT_EVALUATION_COUNT)
    if eval_freq > (min_timesteps := min(plan.builder.n_timesteps for plan in plans)):
        raise ValueError(f"eval_freq must not exceed the smallest n_timesteps ({min_timesteps}), got {eval_freq}.")
    numeric_threshold = None if threshold in (None, "controller") else float(threshold)
    return EvaluationConfig(numeric_threshold, eval_freq, stop_when_solved)


def _create_executor(
    worker_count: int | None, ray_address: str | None, registrations: EnvRegistrations, device: str
) -> BaseExecutor:
    if ray_address is None:
        return LocalExecutor(worker_count, registrations, use_gpu=device != "cpu")
    from sb3_latent.comparison.executors.ray_executor import RayExecutor

    return RayExecutor(ray_address, registrations, device)
