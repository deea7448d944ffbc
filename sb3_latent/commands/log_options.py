"""The options of the subcommands that read a log."""

from collections.abc import Callable
from typing import Any

from sb3_latent.data.readers.loaders import ACTION_TIMINGS
from sb3_latent.data.readers.timestamps import DATE_ORDERS


def add_log_arguments(add: Callable[..., Any]) -> None:
    """:param add: The ``add_argument`` of a parser or a group. Each option is an argument of ``load_transitions``."""
    add("--action-timing", choices=ACTION_TIMINGS,
        help="whether a row's action was taken after or before its reading (default: after)")  # fmt: skip
    add("--episode", metavar="COLUMN", help="episode labels; a change starts an episode")
    add("--time", metavar="COLUMN", help="timestamps; a gap starts an episode")
    add("--date-order", choices=DATE_ORDERS, help="order of day, month and year in --time (default: detected)")
    add("--max-time-step", type=float, help="a longer step of --time is a gap, in seconds or the column's units")
    add("--split-at-bad-cells", action="store_true", help="drop each row with a bad cell, and end the episode there")
    add("--sep", help="field delimiter (default: detected)")
    add("--decimal", help="decimal mark (default: detected)")
    add("--skiprows", type=int, default=0, help="number of lines to skip at the start of the file")
    add("--encoding", default="utf-8-sig", help="(default: UTF-8)")
