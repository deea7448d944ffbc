"""Aggregation of a study's results into the contents of ``summary.json``."""

from typing import Any

import numpy as np

from sb3_latent.comparison.builders.arms import BASELINE
from sb3_latent.comparison.jobs.training_job import RunResult
from sb3_latent.comparison.results.statistics import (
    compare_arms,
    compute_estimate,
    compute_iqm,
    compute_iqm_ratio,
    is_censored,
)
from sb3_latent.comparison.results.study_store import Study

Summary = dict[str, Any]


def summarize_study(study: Study) -> Summary:
    """Summarize every run in the study's directory, including those of earlier calls."""
    results = {arm: runs for arm in study.arms if (runs := list(study.load_results(arm).values()))}
    # All arms share one budget, so that an unsolved run of an arm with fewer n_timesteps is not penalized less.
    budget = max(
        [study.arms[arm]["n_timesteps"] for arm in results]
        + [max(run["budget"], run["solved_at"] or 0) for runs in results.values() for run in runs if "error" not in run]
    )
    timesteps = np.arange(study.task["eval_freq"], budget + 1, study.task["eval_freq"])
    arms = {
        arm: {"settings": study.arms[arm], **_summarize_arm(runs, budget, timesteps)} for arm, runs in results.items()
    }
    reference_name = BASELINE if BASELINE in arms else next(iter(arms))
    reference = arms[reference_name]
    if reference["final_return"]:
        for arm in arms.values():
            arm.update(_compute_steps_to_reference(arm["runs"], reference["final_return"]["value"], budget))
    for name in arms.keys() - {reference_name}:
        arms[name].update(_compare_with_reference(reference, arms[name], study))
    controller = study.controller and {
        **study.controller,
        "return": compute_estimate(compute_iqm, list(study.controller["returns"].values())),
    }
    header = {"version": study.version, "task": study.task, "budget": budget, "reference": reference_name}
    return {**header, "controller": controller, "arms": arms}


def interpolate_curve(timesteps: np.ndarray, run: RunResult) -> np.ndarray:
    """Return the mean returns of ``run`` at ``timesteps``. The curve is constant after its last evaluation."""
    return np.interp(timesteps, run["timesteps"], run["curve"])


def _summarize_arm(runs: list[RunResult], budget: int, timesteps: np.ndarray) -> dict[str, Any]:
    finished_runs = [run for run in runs if "error" not in run]
    for run in runs:
        run["steps_to_solve"] = run.get("solved_at") or budget  # a crashed run counts as unsolved
    for run in finished_runs:
        run["area_under_curve"] = float(interpolate_curve(timesteps, run).mean())
    solved_count = sum(run["solved_at"] is not None for run in finished_runs)
    metrics = {
        "solved": solved_count,
        "failed": len(runs) - len(finished_runs),
        "censored": is_censored(solved_count, len(runs)),
        "steps_to_solve": compute_estimate(compute_iqm, [run["steps_to_solve"] for run in runs]),
    }
    for key in ("area_under_curve", "final_return", "seconds", "seconds_to_solve"):
        metrics[key] = compute_estimate(compute_iqm, [run[key] for run in finished_runs]) if finished_runs else None
    best = max((run for run in finished_runs if "model" in run), key=lambda run: max(run["curve"]), default=None)
    metrics["best_model"] = best and {"path": best["model"], "seed": best["seed"], "return": max(best["curve"])}
    return {**metrics, "runs": runs}


def _compute_steps_to_reference(runs: list[RunResult], reference_return: float, budget: int) -> dict[str, Any]:
    """Store in each run the first step at which it reached ``reference_return``, and return the aggregates."""
    reached_count = 0
    for run in runs:
        evaluations = zip(run.get("timesteps", ()), run.get("curve", ()), strict=True)
        steps = [step for step, mean_return in evaluations if mean_return >= reference_return]
        run["steps_to_reference"] = min([*steps, budget])
        reached_count += bool(steps)
    return {
        "steps_to_reference": compute_estimate(compute_iqm, [run["steps_to_reference"] for run in runs]),
        "reached": reached_count,
        "reach_censored": is_censored(reached_count, len(runs)),
    }


def _compare_with_reference(reference: dict[str, Any], arm: dict[str, Any], study: Study) -> dict[str, Any]:
    def get_samples(key: str) -> list[list[float]]:
        return [[run[key] for run in runs if key in run] for runs in (reference["runs"], arm["runs"])]

    solved_count = reference["solved"] + arm["solved"]
    comparison = compare_arms(
        get_samples("steps_to_solve"), get_samples("area_under_curve"), solved_count, always_by_steps=study.version == 1
    )
    if "steps_to_reference" in arm:
        comparison["reference_ratio"] = compute_estimate(compute_iqm_ratio, *get_samples("steps_to_reference"))
    if reference["failed"] or arm["failed"]:
        comparison["verdict"] = "inconclusive"
    return comparison
