"""The plots of a policy's report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.model_validation import PredictionCheck
from sb3_latent.surrogate.responses import LOAD_FRACTION, Responses

_MAX_CHANNELS, _MAX_SCENARIOS, _MAX_STEPS = 4, 6, 400


def _select_channels(dataset: PlantDataset) -> list[int]:
    return (dataset.window.measured_channels or list(range(dataset.window.readings)))[:_MAX_CHANNELS]


def plot_predictions(dataset: PlantDataset, check: PredictionCheck) -> Figure:
    """Plot the start of the log, and consecutive held-out simulations of it."""
    channels, horizon = _select_channels(dataset), check.trajectories.shape[1]
    steps = np.arange(min(len(dataset), _MAX_STEPS))
    rows, simulations, next_step = dataset.step_rows[steps], [], 0
    for index in np.argsort(check.start_steps):
        if next_step <= check.start_steps[index] <= len(steps) - horizon:
            simulations.append(index)
            next_step = check.start_steps[index] + np.isfinite(check.trajectories[index, :, 0]).sum()
    figure = Figure(figsize=(10, 0.9 + 2.2 * len(channels)), layout="constrained")
    for channel, ax in zip(channels, figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0], strict=True):
        episode_starts = np.flatnonzero(dataset.step_ages[steps] == 0)  # NaN interrupts the line between episodes
        x, y = (
            np.insert(values.astype(float), episode_starts, np.nan)
            for values in (steps, dataset.readings[rows, channel])
        )
        ax.plot(x, y, color="0.6", linewidth=2.5, label="Recorded")
        for index in simulations:
            values = np.append(y[x == check.start_steps[index]], check.trajectories[index, :, channel])
            label = f"Simulated from each dot, for up to {horizon} steps" if index == simulations[0] else None
            x_values = check.start_steps[index] + np.arange(horizon + 1)
            ax.plot(x_values, values, ".-", color="C0", linewidth=1.2, markevery=[0], label=label)
        ax.set_title(dataset.channel_names[channel], parse_math=False)
    figure.supxlabel("Step of the log", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def plot_responses(dataset: PlantDataset, responses: Mapping[str, Responses], action_names: Sequence[str]) -> Figure:
    """Plot one column for each scenario, and one line for each controller and member."""
    window, channels, names = dataset.window, _select_channels(dataset), dataset.channel_names
    reference = next(iter(responses.values()))
    titles = [f"Setpoint step of {names[channel]}" for channel in window.measured_channels]
    titles += [f"Load of {LOAD_FRACTION:.0%} on {name}" for name in action_names]
    titles, action_names = titles[: min(reference.readings.shape[2], _MAX_SCENARIOS)], action_names[:_MAX_CHANNELS]
    row_labels = [*(names[channel] for channel in channels), *action_names]
    figure = Figure(figsize=(max(7, 4 * len(titles)), 1 + 2 * len(row_labels)), layout="constrained")
    axes = figure.subplots(len(row_labels), len(titles), sharex=True, squeeze=False)
    for scenario, title in enumerate(titles):
        for color_index, (label, response) in enumerate(responses.items()):
            series = np.dstack([response.readings[:, :, scenario][..., channels], response.actions[:, :, scenario]])
            for row, ax in enumerate(axes[:, scenario]):
                lines = ax.plot(response.steps, series[..., row], color=f"C{color_index}", linewidth=1.1)
                lines[0].set_label(label)
                ax.ticklabel_format(axis="y", useOffset=False)
        for ax, setpoint in zip(axes[: len(channels), scenario], window.setpoint_channels, strict=False):
            ax.plot(reference.steps, reference.readings[:, 0, scenario, setpoint], "k--", linewidth=1, label="Setpoint")
        axes[0, scenario].set_title(title, parse_math=False)
    for ax, label in zip(axes[:, 0], row_labels, strict=True):
        ax.set_ylabel(label, parse_math=False)
    figure.supxlabel("Steps after the change (predicted)", fontsize="medium")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
