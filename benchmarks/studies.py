"""Loads the stored studies and formats their metrics for the docs."""

import json
from pathlib import Path

from scipy.stats import gmean

from sb3_latent.comparison.results import statistics as stats
from sb3_latent.comparison.results.report import format_ratio, format_steps

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def load_summary(study: str) -> dict:
    return json.loads((RESULTS_DIRECTORY / study / "summary.json").read_bytes())


def load_arms(study: str) -> dict:
    return load_summary(study)["arms"]


def format_steps_and_solved(arm: dict) -> str:
    return f"{format_steps(arm)} ({arm['solved']})"


def estimate_speedup(pairs: list[tuple[dict, dict]]) -> dict:
    """Estimate the geometric mean of the (reference, arm) step ratios, resampling seeds within each arm."""

    def compute_mean_ratio(*samples, axis=-1):
        return gmean([stats.compute_iqm_ratio(*pair, axis) for pair in zip(samples[::2], samples[1::2], strict=True)])

    return stats.compute_estimate(
        compute_mean_ratio, *([run["steps_to_solve"] for run in arm["runs"]] for pair in pairs for arm in pair)
    )


def format_speedup(reference: dict, arm: dict) -> str:
    return format_ratio(reference, {**arm, "ratio": estimate_speedup([(reference, arm)])})


def format_verdict(reference: dict, arm: dict) -> str:
    steps_to_solve, areas = (
        [[run[name] for run in compared_arm["runs"]] for compared_arm in (reference, arm)]
        for name in ("steps_to_solve", "area_under_curve")
    )
    comparison = stats.compare_arms(steps_to_solve, areas, reference["solved"] + arm["solved"])
    return comparison["verdict"] + (", by area" if comparison["decided_by"] == "area_under_curve" else "")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def print_comparisons(pairs: dict[str, tuple[dict, dict]]) -> None:
    for title, (reference, arm) in pairs.items():
        print_row(
            title,
            format_steps_and_solved(reference),
            format_steps_and_solved(arm),
            format_speedup(reference, arm),
            format_verdict(reference, arm),
        )
    print_row("**Geometric mean**", "", "", f"**{format_mean_speedup(list(pairs.values()))}**", "")


def format_mean_speedup(pairs: list[tuple[dict, dict]]) -> str:
    markers = {format_speedup(*pair)[0] for pair in pairs} & set("≥≤~")
    marker = "~" if len(markers) > 1 else "".join(markers)
    return marker + "{value:.2f} [{low:.2f}, {high:.2f}]".format(**estimate_speedup(pairs))
