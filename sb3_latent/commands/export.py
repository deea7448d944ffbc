"""``sb3-latent export``."""

import argparse
from typing import Any

from sb3_latent.export.model_loader import ALGORITHMS
from sb3_latent.export.onnx_export import export_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model's zip, or an RL Zoo run directory")
    parser.add_argument("--out", default="policy.onnx", help="(default: policy.onnx)")
    parser.add_argument("--algo", choices=sorted(ALGORITHMS), help="(default: inferred from the saved policy class)")
    parser.add_argument(
        "--stateful", action=argparse.BooleanOptionalAction,
        help="take one reading and a state (default: for a history and for RecurrentPPO)",
    )  # fmt: skip
    parser.add_argument("--frame-stack", type=int, help="the number of stacked frames of a stock zip, for --stateful")
    parser.add_argument(
        "--external-wrappers", nargs="+", default=(), metavar="CLASS_NAME",
        help="wrappers of actions or observations that your controller applies outside the file",
    )  # fmt: skip
    normalization_group = parser.add_mutually_exclusive_group()
    normalization_group.add_argument(
        "--vec-normalize", help="the VecNormalize file, for a model that did not record its statistics"
    )
    normalization_group.add_argument(
        "--not-normalized",
        dest="vec_normalize",
        action="store_const",
        const=False,
        help="observations were not normalized",
    )


def run_command(model: str, out: str, **options: Any) -> int:
    export_onnx(model, out, **options)
    print(f"Wrote {out}. It agrees with predict() on onnxruntime.")
    return 0
