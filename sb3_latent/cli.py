"""The ``sb3-latent`` command. Only the requested subcommand is imported."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from sb3_latent.console import escape_unencodable_output

_COMMANDS = {
    "pretrain": "pretrain an encoder from an environment or a log",
    "pretrain-policy": "train a policy from a controller's log, and export it",
    "compare": "measure whether the latent helps on a task",
    "export": "write a trained policy as ONNX",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="sb3-latent", description="Pretrain, measure and deploy latent policies.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, help_text in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=help_text)
        if arguments[:1] == [name]:
            command = import_module(f"sb3_latent.commands.{name.replace('-', '_')}")
            command.add_arguments(subparser)
    options = vars(parser.parse_args(arguments))
    sys.path.append(os.getcwd())  # for user modules that define environments, wrappers and controllers
    try:
        with escape_unencodable_output():
            return command.run_command(**options)
    except (ValueError, OSError, ImportError, RuntimeError, MemoryError) as error:
        print(f"sb3-latent: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        hint = " Completed results are saved; run the same command to resume." if arguments[0] == "compare" else ""
        print(f"sb3-latent: interrupted.{hint}", file=sys.stderr)
        return 130
