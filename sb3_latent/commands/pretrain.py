"""``sb3-latent pretrain``."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_latent.commands.log_options import add_log_arguments
from sb3_latent.commands.options import add_env_arguments
from sb3_latent.data.range_validation import check_log
from sb3_latent.data.readers.dataset_readers import MINARI_PREFIX
from sb3_latent.data.readers.loaders import load_states, load_transitions
from sb3_latent.encoder import Encoder
from sb3_latent.env_registry import find_env
from sb3_latent.pretraining import diagnostics
from sb3_latent.pretraining.observer.fit import OBSERVER
from sb3_latent.pretraining.pretrain import RECIPE_NAMES, describe_encoder, run_pretraining
from sb3_latent.sensors.history import DEFAULT_LENGTH, SensorHistoryWrapper
from sb3_latent.space_utils import get_vector_subspaces
from sb3_latent.window import find_history

_COLUMN_OPTIONS = ("columns", "actions", "action_timing", "episode", "time", "date_order", "max_time_step", "key")
_READER_OPTIONS = ("allow_pickle", "split_at_bad_cells", "sep", "decimal", "skiprows", "encoding")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", help="an environment's id, one or more logs, or minari:DATASET_ID")
    add("--out", dest="output_path", metavar="PATH", default="encoder.pt",
        help="output path of the encoder; the plot is written to PATH.png (default: encoder.pt)")  # fmt: skip
    add(
        "--recipe",
        choices=RECIPE_NAMES,
        help="(default: observer if there are --actions or a history, else smooth)",
    )
    add("--rollout-steps", type=int, default=0, help="fit to this many random steps of the environment")
    add("--length", type=int, help=f"the observer's history length, in steps (default: {DEFAULT_LENGTH})")
    add("--latent-dim", type=int, help="an autoencoder's latent dimension (default: the recipe's)")
    add(
        "--noise-std",
        type=float,
        nargs="+",
        help="standard deviation of the sensor noise: one value, or one per channel",
    )
    add("--contraction", type=float, help="the Jacobian penalty's weight (default: the recipe's)")
    add("--max-steps", type=int, help="maximum number of gradient steps (default: the recipe's)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--device", default="cpu", help="(default: cpu)")
    add_env_arguments(parser)

    add = parser.add_argument_group("logs").add_argument
    add("--env", dest="env_id", help="id of the log's environment; it is reset once, to check the log's units")
    add("--observations", "--columns", dest="columns", nargs="+", metavar="COLUMN",
        help="the channels by name or index, in the observation's order; for a Dict, KEY=COLUMN,COLUMN")  # fmt: skip
    add("--actions", nargs="+", metavar="COLUMN", help="the action's columns, by name or index")
    add_log_arguments(add)
    add("--key", help="name of the .npz array that contains the states")
    add("--allow-pickle", action="store_true", help="read a trusted replay buffer's .pkl")


def run_command(
    source: list[str],
    output_path: str,
    env_id: str | None,
    gym_packages: Sequence[str],
    env_kwargs: dict[str, Any] | None,
    length: int | None,
    **options: Any,
) -> int:
    if Path(output_path).exists():
        try:
            Encoder.load(output_path)
        except ValueError:
            raise ValueError(f"--out {output_path} exists and is not an encoder. Choose another path.") from None
    column_options = {name: options.pop(name) for name in _COLUMN_OPTIONS}
    reader_options = {name: options.pop(name) for name in _READER_OPTIONS}
    source_path = Path(source[0])
    is_log = (
        len(source) > 1
        or source_path.is_file()
        or source_path.suffix[1:].isalpha()
        or source[0].startswith(MINARI_PREFIX)
    )
    if not is_log and (env_id or any(column_options.values())):
        raise ValueError(f"--env and the column options require a log, but there is no file {source_path}.")
    if is_log and options["rollout_steps"]:
        raise ValueError(f"--rollout-steps requires an environment's id as the source, got the log {source_path}.")
    if options["recipe"] is None and (length or column_options["actions"]):
        options["recipe"] = OBSERVER

    with ExitStack() as stack:
        env_id, env = env_id if is_log else source[0], None
        if env_id is not None:
            env = stack.enter_context(find_env(env_id, gym_packages).make(**env_kwargs or {}))
            if options["recipe"] == OBSERVER and not find_history(env.observation_space):
                env = SensorHistoryWrapper(env, DEFAULT_LENGTH if length is None else length)
        pretraining_source, transitions = (
            _read_log(source, env, options["recipe"], reader_options, **column_options) if is_log else (env, None)
        )
        result = run_pretraining(pretraining_source, transitions=transitions, progress_bar=True, **options)

    encoder = result if isinstance(result, Encoder) else result.encoder
    encoder.save(output_path)
    print(describe_encoder(encoder))
    if isinstance(result, Encoder):
        print(f"No validation data: pass a log or --rollout-steps.\nWrote {output_path}")
    else:
        diagnostics.save_plot(result, plot_path := f"{output_path}.png")
        print(diagnostics.format_error_table(result), f"Wrote {output_path} and {plot_path}", sep="\n")
    return 0


def _read_log(
    sources: list[str],
    env: gym.Env | None,
    recipe: str | None,
    reader_options: dict[str, Any],
    columns: Any,
    key: str | None,
    **transition_options: Any,
) -> tuple[Any, Any]:
    """Return the ``source`` and ``transitions`` arguments of ``run_pretraining``."""
    history = env and find_history(env.observation_space)
    if not any(transition_options.values()) and recipe != OBSERVER and not (history and recipe is None):
        if len(sources) > 1:
            raise ValueError(
                f"Expected one log of states, got {len(sources)}. Pass --actions to read them as transitions."
            )
        states = load_states(sources[0], columns, key=key, **reader_options)
        if env is not None:
            check_log(states, getattr(states, "columns", None), env, sources[0])
        return states, None
    if env is None:
        raise ValueError("A log with actions needs --env, for the spaces of its observations and actions.")
    if columns and isinstance(env.observation_space, gym.spaces.Dict) and all("=" in column for column in columns):
        columns = {name: names.split(",") for name, _, names in (column.partition("=") for column in columns)}
    transition_options["action_timing"] = transition_options["action_timing"] or "after"
    log = load_transitions(sources, columns or (key and [key]), **transition_options, **reader_options)
    selected = log.select_channels(history[1].parts if history else get_vector_subspaces(env.observation_space))
    check_log(selected.observations, selected.columns, env, ", ".join(sources))
    return env, log
