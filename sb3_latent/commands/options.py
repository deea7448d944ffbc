"""Options that several subcommands share."""

import argparse
from typing import Any


class KeyValueAction(argparse.Action):
    """Parses ``KEY:VALUE`` pairs with RL Zoo's ``StoreDict``. Zoo is imported only if the option is given."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        from rl_zoo3.utils import StoreDict

        try:
            StoreDict(self.option_strings, self.dest)(parser, namespace, values)
        except (NameError, SyntaxError) as error:
            parser.error(
                f"{option_string} expects KEY:VALUE with a Python expression, such as name:\"'text'\", "
                f"got {values} ({error})"
            )


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gym-packages", nargs="+", default=(), help="modules to import that register environments")
    parser.add_argument("--env-kwargs", nargs="+", action=KeyValueAction, help="KEY:VALUE arguments of the environment")
