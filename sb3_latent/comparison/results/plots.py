"""Learning curves of a study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from sb3_latent.comparison.results.statistics import compute_confidence_interval, compute_iqm
from sb3_latent.comparison.results.summary import Summary, interpolate_curve


def plot_curves(summary: Summary, ax: Axes, arms: list[str] | None = None) -> None:
    """Plot each arm's IQM return with its 95% confidence interval, the threshold and the controller's return."""
    task, handles, labels = summary["task"], [], []
    for index, (name, arm) in enumerate(summary["arms"].items()):
        runs = [run for run in arm["runs"] if "error" not in run]
        if not runs or name not in (arms or summary["arms"]):
            continue
        timesteps = np.array(max((run["timesteps"] for run in runs), key=len))
        curves = np.stack([interpolate_curve(timesteps, run) for run in runs], axis=1)
        iqm_curve, color = compute_iqm(curves), f"C{index}"
        handles += ax.plot(timesteps, iqm_curve, color=color, marker="." if len(timesteps) < 3 else None)
        low, high = compute_confidence_interval(compute_iqm, curves, n_resamples=1_000)
        ax.fill_between(timesteps, low, high, color=color, alpha=0.15, lw=0)
        labels.append(f"{name} ({len(runs)} seeds)")
    if controller := summary.get("controller"):
        controller_return = controller["return"]
        handles.append(ax.axhline(controller_return["value"], color="dimgray", linestyle=":", linewidth=2))
        ax.axhspan(controller_return["low"], controller_return["high"], color="dimgray", alpha=0.15, lw=0)
        labels.append(f"controller: {controller['name']}")
    if task["threshold"] is not None:
        handles.append(ax.axhline(task["threshold"], color="black", linestyle="--", linewidth=1))
        labels.append(f"threshold {task['threshold']:.4g}")
    if handles:
        column_count = max(1, min(3, 80 // (8 + max(map(len, labels)))))
        placement: dict = dict(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4)
        for text in ax.legend(
            handles, labels, fontsize="small", ncols=column_count, frameon=False, **placement
        ).get_texts():
            text.set_parse_math(False)
    top, minimum = ax.get_ylim()[1], min((np.min(line.get_ydata()) for line in handles), default=0)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], minimum - 0.1 * (top - minimum)))  # clip wide early intervals
    ax.set_title(f"{task['algo'].upper()} on {task['env']}", parse_math=False)
    note = "; held once solved" if task["stop_when_solved"] else ""
    ax.set(xlabel="Environment steps", ylabel=f"Return (IQM, 95% interval{note})")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.grid(alpha=0.3)
