"""
Inspection of the call stack.

SB3 passes an extractor only the observation space. To store its encoder in a saved file, and to determine the units
of its inputs, the extractor needs the policy and the model that are constructing it.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.vec_env import VecEnv

_DEEPCOPY_MODULES = ("copy", "sb3_latent.sb3_adapter", "sb3_latent.features")


@dataclass(frozen=True)
class ConstructionContext:
    """
    The policy and the model under construction. Each is None if it is not on the call stack.

    :param is_loading: The policy is being restored from a file.
    :param enjoy_env: The environment of ``rl_zoo3 enjoy``, which Zoo does not pass to the model.
    """

    policy: BaseModel | None = None
    model: BaseAlgorithm | None = None
    is_loading: bool = False
    enjoy_env: VecEnv | None = None


def _iterate_callers() -> Iterator[tuple[FrameType, Any]]:
    """Yield each calling frame, innermost first, with its ``self`` or ``cls`` argument or None."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        first_argument = frame.f_code.co_varnames[:1]
        yield frame, frame.f_locals.get(first_argument[0]) if first_argument in (("self",), ("cls",)) else None


def find_construction_context() -> ConstructionContext:
    """Return the innermost policy on the call stack, and the model that is constructing it."""
    policy = model = enjoy_env = None
    is_loading = False
    for frame, owner in _iterate_callers():
        is_load_call = isinstance(owner, type) and frame.f_code.co_name == "load"
        if isinstance(owner, BaseCallback | gym.Env | VecEnv):
            break  # these run inside a model, and a policy that they construct does not belong to it
        if policy is None:
            policy = owner if isinstance(owner, BaseModel) else None
        elif model is None and is_load_call and issubclass(owner, BaseModel):
            return ConstructionContext(policy, is_loading=True)
        elif isinstance(owner, BaseAlgorithm):
            if model not in (None, owner):
                break
            model = owner
        elif model is not None and is_load_call and isinstance(model, owner):
            is_loading = True
        elif (
            is_loading and getattr(frame.f_globals.get("__spec__"), "name", None) == "rl_zoo3.enjoy"
        ):  # also as __main__
            enjoy_env = frame.f_locals.get("env", enjoy_env)
    return ConstructionContext(policy, model, is_loading, enjoy_env)


def find_deepcopy_caller() -> Any:
    """Return the object whose method called ``deepcopy``, or None if a function called it."""
    return next(
        owner
        for frame, owner in _iterate_callers()
        if not str(frame.f_globals.get("__name__")).startswith(_DEEPCOPY_MODULES)
    )


def find_experiment_manager() -> Any:
    """Return RL Zoo's ``ExperimentManager`` if its ``setup_experiment`` is on the call stack, or None."""
    for frame, owner in _iterate_callers():
        if frame.f_code.co_name == "setup_experiment" and frame.f_globals.get("__name__") == "rl_zoo3.exp_manager":
            return owner
    return None


def is_called_by(class_name: str) -> bool:
    return any(type(owner).__name__ == class_name for _, owner in _iterate_callers())
