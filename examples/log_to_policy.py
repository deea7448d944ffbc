"""From a PID's log of the heater to a controller without torch, as in docs/policy.md. Needs the onnx extra."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from plants import HeaterPID

from sb3_latent.cli import main

COLUMN_OPTIONS = (
    "--observations outlet inlet setpoint --actions power --setpoint outlet setpoint "
    "--action-bounds 0 100 --episode run"
)
TEST_SEEDS = range(1_000, 1_010)


def run_episode(controller: Callable[[np.ndarray], float], seed: int) -> pd.DataFrame:
    env, rows = gym.make("Heater-v0"), []
    reading, truncated = env.reset(seed=seed)[0], False
    while not truncated:
        rows.append([seed, *reading, power := np.clip(controller(reading), 0, 100)])
        reading, _, _, truncated, _ = env.step(np.float32([power]))
    return pd.DataFrame(rows, columns=["run", "outlet", "inlet", "setpoint", "power"])


def record_dithered_episode(seed: int) -> pd.DataFrame:
    """Add a dither of up to 10% of the power's range to the PID's output, and hold each value for five steps."""
    pid, dither = HeaterPID(), iter(np.random.default_rng(seed).uniform(-10, 10, 60).repeat(5))
    return run_episode(lambda reading: pid(reading) + next(dither), seed)


def run_onnx_episodes(policy_path: Path) -> list[pd.DataFrame]:
    """The controller runs in a subprocess, and exchanges one line per step."""
    command, episodes = [sys.executable, Path(__file__).with_name("onnx_controller.py"), policy_path], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def request_action(reading: np.ndarray) -> float:
            print(*reading, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        for seed in TEST_SEEDS:
            print("start", file=process.stdin)
            episodes.append(run_episode(request_action, seed))
        print(process.communicate()[0], end="")
    return episodes


def save_plot(episodes: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    temperature_ax, power_ax = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    temperature_ax.plot(episodes["PID"].setpoint, "k--", linewidth=1, label="Setpoint")
    for (name, episode), color in zip(episodes.items(), ["C1", "C0"], strict=True):
        temperature_ax.plot(episode.outlet, color=color, label=name)
        power_ax.plot(episode.power, color=color)
    temperature_ax.set_ylabel("Outlet temperature (°C)")
    power_ax.set(xlabel="Step", ylabel="Power (%)")
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surrogate-steps", type=int, default=500_000)
    parser.add_argument("--out", type=Path, default=Path("output/log_to_policy"))
    args = parser.parse_args()

    log_path, policy_directory = args.out / "log.csv", args.out / "policy"
    args.out.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(policy_directory, ignore_errors=True)  # the result of this example's previous run
    pd.concat(map(record_dithered_episode, range(10))).to_csv(log_path, index=False)

    arguments = ["pretrain-policy", str(log_path), *COLUMN_OPTIONS.split(), "--out", str(policy_directory)]
    arguments += ["--surrogate-steps", str(args.surrogate_steps)]
    print("$ sb3-latent", *arguments, flush=True)
    if exit_status := main(arguments):
        sys.exit(exit_status)

    print("\nOn the plant, in episodes that the log does not contain:")
    results = {
        "PID": [run_episode(HeaterPID(), seed) for seed in TEST_SEEDS],
        "Policy from the PID's log": run_onnx_episodes(policy_directory / "policy.onnx"),
    }
    for name, episodes in results.items():
        error = np.mean([(episode.outlet - episode.setpoint).abs().mean() for episode in episodes])
        travel = np.mean([episode.power.diff().abs().mean() for episode in episodes])
        print(f"{name}: mean error {error:.3f} °C, travel {travel:.2f}% per step")
    save_plot({name: episodes[0] for name, episodes in results.items()}, args.out / "response.png")
    print("Wrote", args.out / "response.png")
