"""``sb3-latent pretrain-policy``."""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent.commands.log_options import add_log_arguments
from sb3_latent.data.readers.cell_parsing import normalize_column_name
from sb3_latent.data.readers.loaders import load_transitions
from sb3_latent.export.onnx_export import export_onnx, import_onnxruntime
from sb3_latent.sensors.history import DEFAULT_LENGTH, SensorHistoryWrapper
from sb3_latent.surrogate.algorithms import ALGORITHMS
from sb3_latent.surrogate.objective import create_bounds_termination
from sb3_latent.surrogate.pretrain import NotRecommendedWarning, pretrain_policy


class PlantSpaces(gym.Env):
    """Declares the spaces of a plant that is known only by its log. It can be neither reset nor stepped."""

    def __init__(self, channel_count: int, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (channel_count,)), action_space


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="LOG", help="one or more logs of the plant under its controller")
    add("--observations", nargs="+", required=True, metavar="COLUMN",
        help="the policy's inputs: measurements, measured disturbances and setpoints")  # fmt: skip
    add("--actions", nargs="+", required=True, metavar="COLUMN", help="the actuators' columns")
    add("--setpoint", dest="setpoints", nargs=2, action="append", required=True, metavar=("MEASURED", "SETPOINT"),
        help="a controlled column and its setpoint's column; repeat it for each loop")  # fmt: skip
    add_exclusive = parser.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive("--action-bounds", nargs=2, type=float, action="append", metavar=("LOW", "HIGH"),
        help="an actuator's limits; repeat it for each of --actions, in their order")  # fmt: skip
    add_exclusive("--action-levels", nargs="+", type=int, metavar="COUNT",
        help="for discrete actuators, the number of levels of each; the log contains 0 to COUNT - 1")  # fmt: skip
    add("--safe-bounds", nargs=3, action="append", default=[], metavar=("COLUMN", "LOW", "HIGH"),
        help="the limits of a channel at which the plant trips; repeat it for each channel")  # fmt: skip
    add("--out", dest="output_directory", type=Path, metavar="DIRECTORY", default=Path("policy"),
        help="a new or empty output directory (default: policy)")  # fmt: skip
    add("--algo", choices=list(ALGORITHMS), default="ppo", help="(default: ppo)")
    add("--length", type=int, default=DEFAULT_LENGTH, help=f"the history's length in steps (default: {DEFAULT_LENGTH})")
    add("--surrogate-steps", type=int, help="number of simulated steps to train for (default: the algorithm's)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add_log_arguments(parser.add_argument_group("logs").add_argument)


def run_command(
    source: list[str],
    observations: list[str],
    actions: list[str],
    setpoints: list[list[str]],
    action_bounds: list[list[float]] | None,
    action_levels: list[int] | None,
    safe_bounds: list[list[str]],
    output_directory: Path,
    algo: str,
    length: int,
    surrogate_steps: int | None,
    seed: int,
    **log_options: Any,
) -> int:
    """Return 1 if the policy is not recommended."""
    # An earlier policy.onnx must neither be lost nor remain beside a report on another policy.
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise ValueError(f"--out {output_directory} exists and is not an empty directory. Choose another path.")
    import_onnxruntime()
    plant = PlantSpaces(len(observations), _create_action_space(len(actions), action_bounds, action_levels))
    env = SensorHistoryWrapper(plant, length, _resolve_setpoints(setpoints, observations))
    termination = create_bounds_termination(_resolve_safe_bounds(safe_bounds, observations)) if safe_bounds else None
    log_options["action_timing"] = log_options["action_timing"] or "after"
    log = load_transitions(source, observations, actions, **log_options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotRecommendedWarning)  # the verdict is printed below
        result = pretrain_policy(
            env,
            transitions=log,
            algo=algo,
            termination_function=termination,
            surrogate_steps=surrogate_steps,
            output_directory=output_directory,
            seed=seed,
        )
    print(result.report.format_performance_table(escape=str), result.report, sep="\n\n")
    print(f"Wrote {output_directory / 'report.md'} and {output_directory / 'model.zip'}.")
    if not result.report.is_recommended:
        print("No ONNX file was written.")
        return 1
    export_onnx(result.model, output_directory / "policy.onnx")
    print(f"Wrote {output_directory / 'policy.onnx'}.")
    return 0


def _create_action_space(action_count: int, bounds: list[list[float]] | None, levels: list[int] | None) -> spaces.Space:
    if levels is not None:
        if len(levels) != action_count or min(levels) < 2:
            raise ValueError(f"--action-levels must give 2 or more for each of {action_count} --actions, got {levels}.")
        return spaces.Discrete(levels[0]) if action_count == 1 else spaces.MultiDiscrete(levels)
    low, high = np.array(bounds, np.float32).T
    if len(low) != action_count or not (np.isfinite(low) & np.isfinite(high) & (low < high)).all():
        raise ValueError(
            f"--action-bounds must be given once for each of {action_count} --actions, with finite LOW < HIGH, "
            f"got {bounds}."
        )
    return spaces.Box(low, high)


def _find_channel(option: str, column: str, observations: list[str]) -> int:
    if column in observations:
        return observations.index(column)
    names = [normalize_column_name(name) for name in observations]
    if names.count(normalize_column_name(column)) != 1:
        raise ValueError(f"{option} names the column {column!r}, expected one of --observations {observations}.")
    return names.index(normalize_column_name(column))


def _resolve_setpoints(pairs: list[list[str]], observations: list[str]) -> dict[int, int]:
    find_channel = partial(_find_channel, "--setpoint", observations=observations)
    setpoints = {find_channel(measured): find_channel(setpoint) for measured, setpoint in pairs}
    if len(setpoints) < len(pairs):
        raise ValueError(f"--setpoint must name each measured column once, got {pairs}.")
    return setpoints


def _resolve_safe_bounds(entries: list[list[str]], observations: list[str]) -> dict[int, tuple[float, float]]:
    bounds = {
        _find_channel("--safe-bounds", name, observations): (float(low), float(high)) for name, low, high in entries
    }
    if len(bounds) < len(entries) or not all(low < high for low, high in bounds.values()):
        raise ValueError(f"--safe-bounds must name each column once, with LOW < HIGH, got {entries}.")
    return bounds
