"""``sb3-latent compare``."""

import argparse
from typing import Any

from sb3_latent.commands.options import KeyValueAction, add_env_arguments
from sb3_latent.comparison.builders.arms import ARM_SYNTAX
from sb3_latent.comparison.compare import AllRunsCrashedError, compare
from sb3_latent.comparison.results.report import get_failures


def _parse_threshold(text: str) -> float | str:
    return text if text == "controller" else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("--algo", required=True, help="name of an RL Zoo algorithm")
    add_argument("--env", required=True, help="environment id, or PACKAGE:ID")
    add_argument("--arms", nargs="+", default=["baseline", "latent"], help=f"{ARM_SYNTAX} (default: baseline latent)")
    add_argument("--seeds", type=int, default=10, help="number of seeds (default: 10)")
    add_argument("--first-seed", type=int, default=0, help="first seed (default: 0)")
    add_argument("--out", default="report", help="output directory (default: report)")
    add_argument("-c", "--conf-file", help="hyperparameter file (default: Zoo's tuned hyperparameters)")
    add_argument(
        "--hyperparams", nargs="+", action=KeyValueAction, help="KEY:VALUE overrides of the file, in every arm"
    )
    add_env_arguments(parser)
    add_argument("-n", "--n-timesteps", type=int, help="training steps per run (default: from the file)")
    add_argument(
        "--noise", type=float, nargs="+", help="standard deviation of unclipped sensor noise, scalar or per channel"
    )
    add_argument(
        "--threshold",
        type=_parse_threshold,
        help="mean return that counts as solved, or `controller` (default: the environment's reward_threshold)",
    )
    add_argument(
        "--controller", metavar="MODULE:FUNCTION", help="fixed policy, such as a PID, to evaluate with the arms"
    )
    add_argument("--eval-freq", type=int, help="steps between evaluations (default: 1/40 of the run)")
    add_argument("--stop-when-solved", action="store_true", help="stop each run once it is solved")
    add_argument("--no-models", dest="save_models", action="store_false", help="do not save each run's best model")
    add_argument("--tag", help="label that must match when the study is resumed, such as a code version")
    add_argument(
        "--timeout", type=float, metavar="SECONDS", help="terminate a run that makes no progress for this long"
    )
    add_argument("--device", default="cpu", help="device to train on (default: cpu)")
    add_argument("--workers", type=int, help="number of worker processes (default: one per core)")
    add_argument("--ray-address", help="address of a Ray cluster that this machine is a node of")


def run_command(seeds: int, first_seed: int, **options: Any) -> int:
    try:
        summary = compare(seeds=range(first_seed, first_seed + seeds), **options)
    except AllRunsCrashedError:
        return 1
    return 1 if get_failures(summary) else 0
