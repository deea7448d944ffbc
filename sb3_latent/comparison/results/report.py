"""Formatting of a summary as terminal tables, a Markdown report and a plot."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from sb3_latent.comparison.builders.arms import ROUNDS, split_arm_name
from sb3_latent.comparison.results.plots import plot_curves
from sb3_latent.comparison.results.statistics import MIN_SEEDS
from sb3_latent.comparison.results.summary import Summary
from sb3_latent.comparison.seeding import CONFIRMATION_EPISODES, EVAL_EPISODES
from sb3_latent.file_io import write_atomically, write_json
from sb3_latent.markdown import Row, escape_markdown, format_table

# (reference is censored, arm is censored): prefix of their ratio
_CENSORING_MARKERS = {(False, False): "", (True, False): "≥", (False, True): "≤", (True, True): "~"}
_METRIC_LABELS = {"steps_to_solve": "steps to solve", "area_under_curve": "area under curve"}


def _format_estimate(estimate: dict[str, float] | None, format_spec: str) -> str:
    return (
        "-" if estimate is None else "{} [{}, {}]".format(*(format(value, format_spec) for value in estimate.values()))
    )


def format_steps(arm: dict[str, Any]) -> str:
    return ("≥" if arm["censored"] else "") + _format_estimate(arm["steps_to_solve"], ",.0f")


def format_ratio(reference: dict[str, Any], arm: dict[str, Any]) -> str:
    return _CENSORING_MARKERS[reference["censored"], arm["censored"]] + _format_estimate(arm["ratio"], ".2f")


def _get_return_format_spec(summary: Summary) -> str:
    """Return a format spec with about three significant digits for the reference's returns."""
    area = summary["arms"][summary["reference"]]["area_under_curve"] or {}
    magnitude = max(map(abs, [*area.values(), summary["task"]["threshold"] or 0])) or 1
    return f".{max(0, 2 - math.floor(math.log10(magnitude)))}f"


def _build_metrics_row(name: str, arm: dict[str, Any], summary: Summary) -> Row:
    format_spec, run_count = _get_return_format_spec(summary), len(arm["runs"])
    row = {"Arm": name, "Runs": f"{run_count}" + (f" ({arm['failed']} crashed)" if arm["failed"] else "")}
    if summary["task"]["threshold"] is not None:
        row |= {"Solved": str(arm["solved"]), "Steps to solve": format_steps(arm)}
    steps_to_reference = _format_estimate(arm.get("steps_to_reference"), ",.0f")
    row["Steps to reference's return"] = ("≥" if arm.get("reach_censored") else "") + steps_to_reference
    row["Area under curve"] = _format_estimate(arm["area_under_curve"], format_spec)
    row["Final return"] = _format_estimate(arm["final_return"], format_spec)
    seconds = [f"{arm[key]['value']:.0f}" if arm[key] else "-" for key in ("seconds", "seconds_to_solve")]
    if summary["task"]["threshold"] is None:
        return {**row, "Seconds": seconds[0]}
    return {**row, "Seconds (to solve)": "{} ({})".format(*seconds)}


def _build_verdict_row(name: str, arm: dict[str, Any], summary: Summary) -> Row:
    reference = summary["arms"][summary["reference"]]
    row = {"Arm": name, "Verdict": arm["verdict"], "Decided by": _METRIC_LABELS[arm["decided_by"]]}
    row["P(better)"] = f"{arm['probability_of_improvement']:.2f}"
    if summary["task"]["threshold"] is not None:
        row["Ratio to solve"] = format_ratio(reference, arm)
    marker = _CENSORING_MARKERS[bool(reference.get("reach_censored")), bool(arm.get("reach_censored"))]
    row["Ratio to reference's return"] = marker + _format_estimate(arm.get("reference_ratio"), ".2f")
    return {**row, "Gain in area": _format_estimate(arm["area_difference"], _get_return_format_spec(summary))}


def _build_cost_row(name: str, runs: list[dict[str, Any]], summary: Summary) -> Row:
    """Give means and not IQMs, since a rare bad run is part of the cost."""
    format_spec, step_count = _get_return_format_spec(summary), fmean(run["learning_steps"] for run in runs)
    worst_returns = [run["worst_episode_return"] for run in runs if "worst_episode_return" in run]
    row = {
        "Arm": name,
        "Training steps": f"{step_count:,.0f}",
        "Return while learning": format(fmean(run["learning_return"] for run in runs), format_spec),
        "The controller's": format(step_count * summary["controller"]["step_reward"], format_spec),
        "Worst episode": format(min(worst_returns), format_spec) if worst_returns else "-",
    }
    if all("unsafe_steps" in run for run in runs):
        row["Steps outside safe_bounds"] = f"{fmean(run['unsafe_steps'] for run in runs):,.1f}"
    return row


def format_tables(summary: Summary, study_directory: Path | None = None) -> str:
    """
    Return the tables of metrics, verdicts, costs of learning and best models.

    :param study_directory: If given, format for a terminal, with full model paths. Otherwise format as Markdown.
    """
    escape = str if study_directory else escape_markdown
    arms, controller = summary["arms"], summary["controller"]
    metrics_rows = [_build_metrics_row(escape(name), arm, summary) for name, arm in arms.items()]
    if controller:
        controller_return = _format_estimate(controller["return"], _get_return_format_spec(summary))
        run_count = str(len(controller["returns"]))
        metrics_rows.append(
            {"Arm": f"controller: {escape(controller['name'])}", "Runs": run_count, "Final return": controller_return}
        )
    verdict_rows = [
        _build_verdict_row(escape(name), arm, summary) for name, arm in arms.items() if name != summary["reference"]
    ]
    cost_rows = [
        _build_cost_row(escape(name), runs, summary)
        for name, arm in arms.items()
        if "step_reward" in (controller or {}) and (runs := [run for run in arm["runs"] if "learning_steps" in run])
    ]
    model_rows = [
        {
            "Arm": escape(name),
            "Best evaluation": format(best_model["return"], _get_return_format_spec(summary)),
            "Its model": str(study_directory / best_model["path"]) if study_directory else f"`{best_model['path']}`",
        }
        for name, arm in arms.items()
        if (best_model := arm["best_model"])
    ]
    sections = [format_table(rows) for rows in (metrics_rows, verdict_rows, cost_rows, model_rows) if rows]
    if summary["version"] == 1:
        sections.append("These runs share episodes between neighbouring seeds, so the intervals are too narrow.")
    return "\n\n".join(sections)


def get_failures(summary: Summary) -> list[tuple[str, int, str]]:
    """Return the arm, seed and error message of each crashed run."""
    arms = summary["arms"].items()
    return [(name, run["seed"], run["error"]) for name, arm in arms for run in arm["runs"] if "error" in run]


def _format_markdown_report(summary: Summary) -> str:
    task = summary["task"]
    early_stopping_note = (
        " Runs stopped once solved, so their curves hold their last value." if task["stop_when_solved"] else ""
    )
    threshold_note = ""
    if task["threshold"] is not None:
        threshold_note = (
            f" It is solved when those and {CONFIRMATION_EPISODES} more average {task['threshold']:.4g} or above."
        )
    has_rounds = any(split_arm_name(name)[1] == ROUNDS for name in summary["arms"])
    interval = f"every {task['eval_freq']:,} steps" + ", or after each round" * has_rounds
    sections = [
        f"# {escape_markdown(task['algo'].upper())} on {escape_markdown(task['env'])}",
        format_tables(summary),
        "![Learning curves](curves.png)",
        "Figures are interquartile means over seeds, with 95% bootstrap intervals. "
        f"Each run played {EVAL_EPISODES} deterministic episodes {interval}.{threshold_note} "
        f"A run that never gets there counts as {summary['budget']:,} steps, and ≥, ≤ or ~ marks a figure that such "
        f"runs enter.{early_stopping_note}",
        f"The reference is {escape_markdown(summary['reference'])}, and its return is its final one. A ratio is the "
        "reference's steps over the arm's: above 1, the arm needs fewer. Steps to solve decide the verdict if at least "
        "half of the two arms' runs solved. Otherwise the area under the curve does, which is the mean return over "
        f"the budget. A verdict needs {MIN_SEEDS} seeds in each arm and no crash. Seconds leave out evaluations. "
        "`summary.json` has each seed's figures, settings and versions.",
    ]
    for name, seed, error in get_failures(summary):
        sections += [
            f"## {escape_markdown(name)}, seed {seed}, crashed",
            "\n".join(f"    {line}" for line in error.splitlines()),
        ]
    return "\n\n".join(sections) + "\n"


def write_report(summary: Summary, study_directory: Path) -> None:
    write_json(study_directory / "summary.json", summary)
    with write_atomically(study_directory / "report.md") as temporary_path:
        temporary_path.write_text(_format_markdown_report(summary), encoding="utf-8")
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    plot_curves(summary, figure.subplots())
    with write_atomically(study_directory / "curves.png") as temporary_path:
        figure.savefig(temporary_path, dpi=110)
