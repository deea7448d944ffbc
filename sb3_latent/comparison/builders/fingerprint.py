"""Process-independent JSON descriptions of a model and its environment, used to detect changed settings."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import chain, count, islice
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.comparison.builders.model_builder import ExperimentBuilder, ExperimentResources
from sb3_latent.comparison.builders.zoo_hyperparams import SCHEDULE_KEYS
from sb3_latent.comparison.jobs.episode_runner import run_episode
from sb3_latent.encoder import Encoder
from sb3_latent.file_io import compute_digest
from sb3_latent.wrapper_chain import get_wrapper_chain

NONDETERMINISTIC_TRACE = "not the same twice"  # stored in study.json, so the value must not change

_IGNORED_PARAMETERS = {"policy", "env", "seed", "verbose", "tensorboard_log", "device", "_init_setup_model"}
_TRACE_STEPS = 64
_MAX_TRACE_CHANNELS = 64


def to_json_value(value: Any, max_depth: int = 8) -> Any:
    """Convert ``value`` to JSON types. Classes, functions and modules are represented by their names."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, type) or inspect.isroutine(value) or inspect.ismodule(value):
        return value.__name__
    if isinstance(value, Encoder):
        return f"Encoder {compute_digest(value.to_record()['weights'])}"
    if max_depth == 0:
        return type(value).__name__
    convert_item = partial(to_json_value, max_depth=max_depth - 1)
    if isinstance(value, Mapping):
        return {str(key): convert_item(item) for key, item in sorted(value.items(), key=lambda pair: str(pair[0]))}
    if isinstance(value, list | tuple):
        return [convert_item(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(convert_item, value), key=str)
    if isinstance(value, partial):
        return convert_item([value.func, value.args, value.keywords])
    if getattr(value, "__dict__", None):
        return {"class": type(value).__name__, **convert_item(vars(value))}
    return re.sub(r" at 0x\w+", "", repr(value))


def get_model_settings(resources: ExperimentResources) -> dict[str, Any]:
    """Return the settings of the model and of its environment's wrappers."""
    model = resources.model
    settings = {name: getattr(model, name, None) for name in inspect.signature(type(model)).parameters}
    for base_class in type(model).__mro__[1:2]:  # a subclass may take **kwargs
        settings |= {name: getattr(model, name, None) for name in inspect.signature(base_class).parameters}
    for name in SCHEDULE_KEYS & settings.keys():
        if callable(schedule := settings[name]):
            settings[name] = [float(schedule(progress_remaining)) for progress_remaining in np.linspace(1, 0, 5)]
    env_spec = resources.eval_env.get_attr("spec", 0)[0]
    return {
        **{
            name: settings[name] for name in sorted(settings.keys() - _IGNORED_PARAMETERS) if settings[name] is not None
        },
        "policy": model.policy_class,
        "network": compute_digest([[name, list(tensor.shape)] for name, tensor in model.policy.named_parameters()]),
        "encoder": resources.get_encoder_settings(),
        "env_spec": env_spec
        and {name: getattr(env_spec, name) for name in ("kwargs", "max_episode_steps", "additional_wrappers")},
        "vec_env": [
            {
                "class": type(wrapper),
                **{name: value for name, value in vars(wrapper).items() if isinstance(value, int | float)},
            }
            for wrapper in get_wrapper_chain(model.env)
        ],
    }


@dataclass(frozen=True)
class TraceJob:
    """Computes statistics of a few seeded steps of an arm's environment, to detect changes to its code."""

    arm: str
    builder: ExperimentBuilder

    @property
    def name(self) -> str:
        return f"trace of {self.arm}"

    def __call__(self, temporary_directory: str, report_progress: Callable[[], None]) -> dict[str, Any]:
        traces = []
        for _ in range(2):  # a new environment each time, because state may persist across resets
            with closing(self.builder.build_env(temporary_directory)) as env:
                traces.append(_compute_trace(env, report_progress))
        return {"trace": traces[0] if are_traces_close(*traces) else NONDETERMINISTIC_TRACE}


def _compute_trace(env: VecEnv, report_progress: Callable[[], None]) -> list[float]:
    action_space = deepcopy(env.action_space)
    action_space.seed(0)
    # The seeds descend from the 31-bit maximum, where no run uses them.
    episodes = (run_episode(env, 2**31 - 1 - index, lambda _: action_space.sample()) for index in count())
    rows = []
    for observation, reward, _ in islice(chain.from_iterable(episodes), _TRACE_STEPS):
        arrays = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]
        groups = (np.array_split(values, min(values.size, _MAX_TRACE_CHANNELS)) for values in map(np.ravel, arrays))
        rows.append([reward, *(group.mean(dtype=float) for group in chain.from_iterable(groups))])
        report_progress()
    table = np.nan_to_num(rows, posinf=0, neginf=0)
    return np.concatenate([np.abs(table).mean(axis=0), table.max(axis=0), table.std(axis=0)]).tolist()


def are_traces_close(first: list[float] | str, second: list[float] | str) -> bool:
    """Compare two traces, with a tolerance for floating-point differences between machines."""
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        return first == second
    return np.allclose(first, second, rtol=1e-4, atol=1e-9)
