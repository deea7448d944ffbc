"""Validation results of a pretrained encoder: a table of errors by channel, and a plot."""

import math

import numpy as np
from matplotlib.figure import Figure

from sb3_latent.file_io import PathLike, write_atomically
from sb3_latent.pretraining.autoencoder.trainer import PretrainingResult
from sb3_latent.pretraining.observer.fit import ObserverFit

_DEAD_UNIT_STD = 1e-3
_MAX_PLOTTED_CHANNELS = 11
_MAX_PLOTTED_STEPS = 150


def reconstruct_with_pca(training_states: np.ndarray, states: np.ndarray, component_count: int) -> np.ndarray:
    """Project ``states`` onto the first principal components of the standardized ``training_states``."""
    mean, std = training_states.mean(axis=0), training_states.std(axis=0)
    std[std == 0] = 1
    components = np.linalg.svd((training_states - mean) / std, full_matrices=False)[2][:component_count]
    return (states - mean) / std @ components.T @ components * std + mean


def find_dead_units(result: PretrainingResult | ObserverFit) -> list[int] | None:
    """Return the indices of the latents that are nearly constant on recorded states, or None without such states."""
    if isinstance(result, ObserverFit):
        states = result.windows.rows.reshape(len(result.windows.rows), -1)
    elif result.is_recorded:
        states = np.concatenate([result.training_states, result.validation_states])
    else:
        return None
    return np.flatnonzero(result.encoder(states).numpy().std(axis=0) < _DEAD_UNIT_STD).tolist()


def _compute_table_columns(result: PretrainingResult | ObserverFit) -> dict[str, np.ndarray]:
    if isinstance(result, ObserverFit):
        return {
            "forecast error": result.prediction_rmse,
            "if the last is held": result.persistence_rmse,
            "estimated noise": result.noise_std,
            "deviation": result.windows.latest_readings.std(axis=0),
        }
    estimates = {"reconstruction error": result.reconstructed_states, "input noise": result.noisy_states}
    if (latent_dim := result.encoder.latent_dim) < result.encoder.input_dim:  # otherwise PCA is the identity
        estimates[f"PCA({latent_dim}) error"] = reconstruct_with_pca(
            result.training_states, result.noisy_states, latent_dim
        )
    errors = {
        heading: np.sqrt(np.square(estimate - result.validation_states).mean(axis=0))
        for heading, estimate in estimates.items()
    }
    return {**errors, "deviation": result.validation_states.std(axis=0)}


def format_error_table(result: PretrainingResult | ObserverFit) -> str:
    """Return a table of validation errors with one row for each channel, followed by the number of dead units."""
    columns, title = _compute_table_columns(result), "Held-out RMS"
    channel_names = list(map(result.encoder.get_channel_name, range(len(columns["deviation"]))))
    name_width = max(map(len, [*channel_names, title]))
    lines = ["  ".join([title.ljust(name_width), *columns])]
    for channel, name in enumerate(channel_names):
        cells = (f"{values[channel]:>{len(heading)}.3g}" for heading, values in columns.items())
        lines.append("  ".join([name.ljust(name_width), *cells]))
    if isinstance(result, ObserverFit) and result.is_unfiltered.any():
        names = ", ".join(np.array(channel_names)[result.is_unfiltered])
        lines.append(f"Not filtered, since the raw reading is more accurate or the episodes are too short: {names}")
    if (dead_units := find_dead_units(result)) is None:
        lines.append("Dead units: not judged, since no states were recorded. Pass a log or --rollout-steps.")
    else:
        hint = " (a constant channel has zero rates)" if dead_units and isinstance(result, ObserverFit) else ""
        lines.append(f"Dead units on the real states: {len(dead_units)} of {result.encoder.latent_dim}{hint}")
    return "\n".join(lines)


def save_plot(result: PretrainingResult | ObserverFit, path: PathLike) -> None:
    figure = _plot_observer(result) if isinstance(result, ObserverFit) else _plot_autoencoder(result)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)


def _plot_observer(result: ObserverFit) -> Figure:
    """Plot the readings and the estimated levels and rates of the first channels on the validation split."""
    encoder, windows = result.encoder, result.windows
    indices = np.flatnonzero(windows.validation_mask)[:_MAX_PLOTTED_STEPS]
    levels, rates = encoder.estimate(windows.rows[indices].reshape(len(indices), -1))
    segment_starts = np.flatnonzero(np.diff(windows.end_indices[indices]) > 1) + 1
    channel_count = min(levels.shape[1], _MAX_PLOTTED_CHANNELS)
    figure = Figure(figsize=(12, 0.6 + 2 * channel_count), layout="constrained")
    steps = np.arange(len(indices), dtype=float)
    for channel, (level_ax, rate_ax) in enumerate(figure.subplots(channel_count, 2, sharex=True, squeeze=False)):
        readings = windows.latest_readings[indices, channel]
        level_ax.plot(steps, readings, ".", color="gray", markersize=4, label="Readings")
        for ax, estimates in ((level_ax, levels), (rate_ax, rates)):
            # NaN interrupts the line between segments.
            x, y = (np.insert(values, segment_starts, np.nan) for values in (steps, estimates[:, channel]))
            ax.plot(x, y, label="Estimate")
        level_ax.set_title(encoder.get_channel_name(channel), parse_math=False)
        rate_ax.set_title(f"{encoder.get_channel_name(channel)}: change per step", parse_math=False)
    figure.supxlabel("Validation steps, from several segments of the data", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _plot_autoencoder(result: PretrainingResult) -> Figure:
    """Plot the validation loss, and the reconstructions of the first channels against their true values."""
    channel_count = min(result.encoder.input_dim, _MAX_PLOTTED_CHANNELS)
    row_count = math.ceil((channel_count + 1) / 4)
    figure = Figure(figsize=(12, 2.8 * row_count), layout="constrained")
    loss_ax = figure.add_subplot(row_count, 4, 1, title="Validation loss", xlabel="Step", yscale="log")
    loss_ax.plot(list(result.validation_losses), list(result.validation_losses.values()))
    for channel in range(channel_count):
        ax = figure.add_subplot(row_count, 4, channel + 2, xlabel="True value", ylabel="Reconstruction")
        ax.set_title(result.encoder.get_channel_name(channel), parse_math=False)
        ax.locator_params(nbins=4)
        targets = result.validation_states[:, channel]
        ax.plot(targets, result.reconstructed_states[:, channel], ".", markersize=2)
        ax.plot([targets.min(), targets.max()], [targets.min(), targets.max()], color="black", linewidth=0.8)
    return figure
