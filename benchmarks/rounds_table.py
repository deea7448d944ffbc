"""Write the report on learning in rounds, from the runs that rounds_study.py and fallback_study.py stored."""

import numpy as np
from log_table import PLANT_GROUPS, format_median
from rounds_baselines import BASELINES
from rounds_tasks import HELD_OUT_TASKS, TASKS
from run_store import load_runs
from studies import RESULTS_DIRECTORY, format_mean_speedup, format_speedup, format_steps_and_solved, load_arms

from sb3_latent.comparison.results.statistics import compute_estimate, compute_iqm, is_censored
from sb3_latent.markdown import format_table

# task: the study and the arm of our best model-free settings
FILE_ARMS = {
    "cartpole": ("dqn-cartpole", "hyperparams/dqn.yml"),
    "acrobot": ("ppo-acrobot", "hyperparams/ppo.yml"),
    "pendulum": ("sac-pendulum", "hyperparams/sac.yml"),
    "reacher": ("unseen-sac-reacher", "hyperparams/sac.yml"),
    "lane": ("unseen-sac-lane", "hyperparams/sac.yml"),
    "tanks": ("unseen-sac-tanks", "hyperparams/sac.yml"),
    "double-pendulum": ("unseen-sac-pendulum", "hyperparams/sac.yml"),
    "motor": ("sensors-motor", "benchmarks/observer.py:untrained"),
    "pendulum-angle": ("sensors-pendulum", "benchmarks/observer.py"),
    "lander": ("dqn-lunarlander", "hyperparams/dqn.yml"),
}


def load_arm(arm: str, task: str) -> dict | None:
    """Return the runs in the form of an arm of a study's summary."""
    if not (runs := list(load_runs(RESULTS_DIRECTORY / "rounds" / arm, task).values())):
        return None
    steps = [run["solved_at"] or TASKS[task].budget for run in runs]
    solved_count = sum(run["solved_at"] is not None for run in runs)
    return {
        "runs": [{**run, "steps_to_solve": step_count} for run, step_count in zip(runs, steps, strict=True)],
        "solved": solved_count,
        "censored": is_censored(solved_count, len(runs)),
        "steps_to_solve": compute_estimate(compute_iqm, steps),
    }


def build_arm_row(arm: str, task: str) -> dict[str, str]:
    summary = load_arm(arm, task)
    return {
        "Task": task,
        "Arm": arm,
        "Runs": str(len(summary["runs"])),
        "Steps to solve (solved)": format_steps_and_solved(summary),
        "Best return": f"{compute_iqm([max(run['curve']) for run in summary['runs']]):,.1f}",
        "Processor seconds": f"{compute_iqm([run['seconds'] for run in summary['runs']]):,.0f}",
    }


def format_comparisons(references: dict[str, dict]) -> str:
    pairs = {
        task: (reference, load_arm("rounds-dqn" if task == "lander" else "rounds", task))
        for task, reference in references.items()
    }
    rows = [
        {
            "Task": task,
            "Reference": format_steps_and_solved(pair[0]),
            "In rounds": format_steps_and_solved(pair[1]),
            "Ratio": format_speedup(*pair),
        }
        for task, pair in pairs.items()
    ]
    rows.append({"Task": f"Geometric mean of {len(pairs)}", "Ratio": format_mean_speedup(list(pairs.values()))})
    return format_table(rows)


def build_fallback_row(plant: str, runs: list[dict]) -> dict[str, str]:
    scores, (pid,) = [run["score"] for run in runs], load_runs(RESULTS_DIRECTORY / "from-log" / "pid", plant).values()
    worst_ratio = min(np.divide(run["returns"], run["pid_returns"]).min() for run in runs)
    return {
        "Plant": f"`{plant}`",
        "Runs": str(len(runs)),
        "Score": format_median(scores),
        "Worst": format_median([min(scores)]),
        "Return while learning, over the PID's": format_median(
            [sum(run["returns"]) / sum(run["pid_returns"]) for run in runs], ".3f"
        ),
        "Worst episode, over the PID's": f"{worst_ratio:.2f}",
        "Trips while learning": str(sum(run["learning_trip_count"] for run in runs)),
        "Unsafe steps": str(sum(run["unsafe_step_count"] for run in runs)),
        "Trips of the final policy": str(sum(run["trip_count"] + run["offset_trip_count"] for run in runs)),
        "Travel over the PID's": format_median([run["travel"] / pid["travel"] for run in runs], ".1f"),
        "Seconds": format_median([run["seconds"] for run in runs], ".0f"),
    }


if __name__ == "__main__":
    file_arms = {task: load_arms(study)[arm] for task, (study, arm) in FILE_ARMS.items()}
    sections = ["# Learning in rounds", "## Against our best model-free settings", format_comparisons(file_arms)]
    best_baselines = {
        task: min(arms, key=lambda arm: arm["steps_to_solve"]["value"])
        for task in HELD_OUT_TASKS
        if (arms := [summary for arm in BASELINES if (summary := load_arm(arm, task))])
    }
    if best_baselines:
        sections += ["## Against the best external baseline", format_comparisons(best_baselines)]
    arm_names = "rounds", "given", "rounds-dqn", *BASELINES
    sections += [
        "## Each arm",
        format_table([build_arm_row(arm, task) for task in TASKS for arm in arm_names if load_arm(arm, task)]),
    ]
    fallback_runs = {plant: load_runs(RESULTS_DIRECTORY / "fallback", plant) for plant in PLANT_GROUPS["Tuned on"]}
    if fallback_rows := [
        build_fallback_row(plant, list(runs.values())) for plant, runs in fallback_runs.items() if runs
    ]:
        sections += ["## Behind the PID, from a log and 3,000 plant steps", format_table(fallback_rows)]
    (RESULTS_DIRECTORY / "rounds" / "report.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
