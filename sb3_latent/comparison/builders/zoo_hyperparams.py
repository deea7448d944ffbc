"""Reading and validation of an environment's entry in an RL Zoo hyperparameter file."""

import argparse
import difflib
import inspect
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.utils import get_class_by_name

from sb3_latent.env_registry import check_name

_ZOO_KEYS = {
    "n_timesteps", "n_envs", "normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "callback", "env_kwargs",
    "monitor_kwargs", "noise_type", "noise_std",
}  # fmt: skip
_RESERVED_KEYS = {"env", "seed", "device", "verbose", "tensorboard_log"}  # Zoo passes these to the model itself
SCHEDULE_KEYS = {"learning_rate", "clip_range", "clip_range_vf", "delta_std"}
_INTEGER_KEYS = {"n_envs", "frame_stack", "batch_size", "buffer_size", "n_steps", "n_epochs", "gradient_steps"}
_STRING_KEYS = {
    "policy", "policy_kwargs", "normalize", "env_wrapper", "vec_env_wrapper", "callback", "monitor_kwargs",
    "noise_type", "replay_buffer_class", "replay_buffer_kwargs",
}  # fmt: skip
_NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


@dataclass(frozen=True)
class HyperparamsSource:
    """Records whether each value came from the file or from an override, for error messages."""

    path: str
    overridden_keys: frozenset[str]

    def format_location(self, key: str) -> str:
        return f"{'hyperparams (--hyperparams)' if key in self.overridden_keys else self.path}, key {key!r}"

    @contextmanager
    def locate_errors(self, key: str) -> Iterator[None]:
        """Re-raise any exception as a ``ValueError`` that names ``key`` and its source."""
        try:
            yield
        except Exception as error:
            message = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise ValueError(f"{self.format_location(key)}: {message}") from error


def read_hyperparams(
    algo: str, env_id: str, conf_file: str | None, overrides: dict[str, Any]
) -> tuple[dict[str, Any], HyperparamsSource]:
    """Return the validated entry for ``env_id``, with ``policy_kwargs`` evaluated, and its source."""
    manager = exp_manager.ExperimentManager(
        argparse.Namespace(), algo, env_id, "", hyperparams=overrides, config=conf_file
    )
    try:
        with redirect_stdout(io.StringIO()):
            hyperparams = deepcopy(manager.read_hyperparameters()[0])
    except Exception as error:
        raise ValueError(
            f"RL Zoo could not read an entry for {env_id} from {manager.config}: {type(error).__name__}: {error}"
        ) from error
    source = HyperparamsSource(manager.config, frozenset(overrides))
    parameters = inspect.signature(ALGOS[algo]).parameters
    defaults = {key: parameters[key].default for key in parameters.keys() - _RESERVED_KEYS} | dict.fromkeys(_ZOO_KEYS)
    for key in ("policy", "n_timesteps"):
        if hyperparams.get(key) is None:
            raise ValueError(
                f"{source.format_location(key)}: missing. An entry requires a policy, such as MlpPolicy, and "
                "n_timesteps, unless that is passed as an argument (-n)."
            )
    for key, value in hyperparams.items():
        with source.locate_errors(key):
            _check_hyperparameter(algo, key, value, defaults)
    with source.locate_errors("policy_kwargs"):
        hyperparams["policy_kwargs"] = _evaluate_policy_kwargs(hyperparams.get("policy_kwargs"))
    return hyperparams, source


def _check_hyperparameter(algo: str, key: str, value: Any, defaults: dict[str, Any]) -> None:
    """Reject unknown keys, and the common YAML mistakes that SB3 would detect only after training has started."""
    if key not in defaults:
        matches = difflib.get_close_matches(str(key), defaults, n=1)
        raise ValueError(f"not a hyperparameter of {algo}." + (f" Did you mean {matches[0]!r}?" if matches else ""))
    if isinstance(value, str) and key not in _STRING_KEYS:
        if re.fullmatch(_NUMBER_PATTERN, value):
            decimal = np.format_float_positional(float(value), trim="-")
            raise ValueError(f"YAML parses {value} as a string. Write it as {decimal}.")
        is_schedule = key in SCHEDULE_KEYS and re.fullmatch(f"lin_{_NUMBER_PATTERN}", value)
        if not is_schedule and not (defaults[key] == "auto" and value.startswith("auto")):
            expected = "a number or a schedule such as lin_0.001" if key in SCHEDULE_KEYS else "a number or a boolean"
            raise ValueError(f"expected {expected}, got {value!r}.")
    if value is None and defaults[key] is not None and key != "batch_size":  # None selects a full batch
        raise ValueError(f"expected a value such as the default {defaults[key]!r}, got None.")
    if key in _INTEGER_KEYS and isinstance(value, float):
        raise ValueError(f"expected an integer, got {value!r}.")
    if key == "n_timesteps" and not value >= 1:
        raise ValueError(f"expected a positive number, got {value!r}.")


def _evaluate_policy_kwargs(value: Any) -> dict[str, Any]:
    """Evaluate a string in the namespace that Zoo uses."""
    return dict(**(eval(value, vars(exp_manager).copy()) if isinstance(value, str) else value or {}))


def resolve_policy_class(algo: str, policy: Any) -> type:
    if isinstance(policy, type):
        return policy
    if "." in policy:
        return get_class_by_name(policy)
    check_name("policy", policy, ALGOS[algo].policy_aliases)
    return ALGOS[algo].policy_aliases[policy]
