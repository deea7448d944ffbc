"""The calling convention of a user's controller, such as a PID: one raw reading in, one action out."""

import inspect
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_latent.window import find_history

Controller = Callable[..., Any]


def resolve_controller(controller: Controller | str) -> tuple[str, Controller]:
    """Return the name and the callable for ``controller``, which is a callable or its import path."""
    try:
        resolved = resolve_name(controller) if isinstance(controller, str) else controller
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"controller must be an importable module:function, got {controller!r} ({error}).") from error
    if not callable(resolved):
        raise ValueError(f"controller must be a callable that maps an observation to an action, got {resolved!r}.")
    return getattr(resolved, "__name__", type(resolved).__name__), resolved


def start_episode(controller: Controller) -> Controller:
    """Return the controller for a new episode. A class is instantiated, and ``reset()`` is called if there is one."""
    instance: Any = controller() if inspect.isclass(controller) else controller
    if hasattr(instance, "reset"):
        instance.reset()
    return instance


def get_latest_reading(observation: Any, observation_space: spaces.Space) -> Any:
    """Return ``observation`` without its history."""
    if (history := find_history(observation_space)) is None:
        return observation
    history_key, history_space = history
    if history_key is None:
        return history_space.window.newest_reading(observation)
    return {key: value for key, value in observation.items() if key != history_key}


def convert_to_action(output: Any, action_space: Any, name: str = "controller") -> Any:
    """Validate the ``output`` of the argument ``name``. Continuous actions are clipped, as in SB3's ``predict``."""
    values = np.asarray(output, dtype=float)
    if values.size == np.prod(action_space.shape) and np.isfinite(values).all():
        values = values.reshape(action_space.shape)
        if isinstance(action_space, spaces.Box):
            return values.clip(action_space.low, action_space.high).astype(action_space.dtype)
        if (values == values.round()).all() and action_space.contains(action := values.astype(action_space.dtype)[()]):
            return action
    raise ValueError(f"{name} must return an action in {action_space}, got {output!r}.")
