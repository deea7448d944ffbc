"""A wrapper that keeps the user's controller in charge of safety while an agent learns."""

import weakref
from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_latent.controllers import Controller, convert_to_action, resolve_controller, start_episode
from sb3_latent.window import find_history
from sb3_latent.wrapper_chain import find_wrapper

SafeBounds = Mapping[int, tuple[float, float]]

_RATE_SPAN = 3  # a channel's rate is its mean change over this many steps, which attenuates noise
_LIVE_WRAPPERS: "weakref.WeakSet[FallbackControllerWrapper]" = weakref.WeakSet()


class FallbackControllerWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Limit the agent's authority, and let a controller take over when the plant approaches its safe bounds.

    The controller acts while a reading is outside ``safe_bounds``, or would be in ``lookahead`` steps at its present
    rate, and in any step whose action is not finite. After ``lookahead`` safe steps, the action fades from the
    controller's to the agent's over as many steps. A controller that was idle is reset first, so it has no wind-up.

    ``info["applied_action"]`` is the action that ``env`` received. ``info["fallback_active"]`` is True if the
    controller had taken over. ``unsafe_step_count`` counts the steps that ended outside ``safe_bounds``.

    :param env: The plant. Put ``SensorHistoryWrapper`` outside this wrapper, so that it records the applied action.
    :param controller: Maps one raw reading to an action. Its ``reset()`` is called before each episode. It can also be
        a class, or an import path such as ``"plants.HeaterPID"``. An instance that another wrapper uses is copied.
    :param safe_bounds: Maps the index of a channel of the flattened reading to ``(low, high)``.
    :param max_move: The largest change that the agent may make to the last applied action, in the action's units: one
        number, or one for each component. An episode's first move is measured from the controller's action.
    :param max_deviation: The largest difference from the controller's action. It takes precedence over ``max_move``.
    :param lookahead: In steps. It should exceed the plant's dead time plus its lag.
    """

    def __init__(
        self,
        env: gym.Env,
        controller: Controller | str,
        safe_bounds: SafeBounds | None = None,
        max_move: ArrayLike | None = None,
        max_deviation: ArrayLike | None = None,
        lookahead: int = 10,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, controller=controller, safe_bounds=safe_bounds, max_move=max_move, max_deviation=max_deviation,
            lookahead=lookahead, _disable_deepcopy=True,
        )  # fmt: skip
        gym.Wrapper.__init__(self, env)
        if find_history(env.observation_space):
            raise ValueError(
                "env must not contain SensorHistoryWrapper, whose history would not record the applied action. Use the "
                "order SensorHistoryWrapper(FallbackControllerWrapper(plant, controller))."
            )
        if not isinstance(lookahead, Integral) or lookahead < 1:
            raise ValueError(f"lookahead must be a positive integer, got {lookahead!r}.")
        controller = resolve_controller(controller)[1]
        is_shared = any(wrapper._prototype is controller for wrapper in _LIVE_WRAPPERS)
        self._prototype: Controller = deepcopy(controller) if is_shared else controller
        self.plant_action_space: spaces.Space = env.action_space
        self.lookahead: int = int(lookahead)
        self.safe_bounds: SafeBounds = _validate_safe_bounds(safe_bounds or {}, env.observation_space)
        self.max_move: np.ndarray | None = _validate_limit("max_move", max_move, env.action_space)
        self.max_deviation: np.ndarray | None = _validate_limit("max_deviation", max_deviation, env.action_space)
        self._channels: list[int] = list(self.safe_bounds)
        self._bounds: np.ndarray = np.reshape(list(self.safe_bounds.values()), (-1, 2)).T
        self.unsafe_step_count: int = 0
        _LIVE_WRAPPERS.add(self)

    @property
    def relative_max_move(self) -> np.ndarray | None:
        """``max_move`` as a fraction of the action's range, which ``RescaleAction`` does not change."""
        space: Any = self.plant_action_space
        return None if self.max_move is None else (self.max_move / (space.high - space.low)).clip(max=1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._controller: Controller | None = start_episode(self._prototype)
        self._last_action: Any = None
        self._controller_action: Any = None
        self._recent_values: deque[np.ndarray] = deque(maxlen=_RATE_SPAN + 1)
        self._safe_step_count = 2 * self.lookahead
        self._observe(observation)
        return observation, info

    def get_controller_action(self) -> Any:
        """Return the controller's action for the latest reading. The controller is called at most once per step."""
        if self._controller_action is None:
            if self._controller is None:
                self._controller = start_episode(self._prototype)
            self._controller_action = convert_to_action(self._controller(self._observation), self.plant_action_space)
        return self._controller_action

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        is_active = bool(self._safe_step_count < self.lookahead or not np.isfinite(action).all())
        applied_action = self.get_controller_action() if is_active else self._limit_action(action)
        if self._controller_action is None:  # the controller skips this reading, so its state becomes stale
            self._controller = None
        self._last_action = deepcopy(applied_action)  # step() may modify its argument
        observation, reward, terminated, truncated, info = self.env.step(deepcopy(applied_action))
        self._observe(observation)
        self.unsafe_step_count += bool(self._channels) and not self._is_within_bounds(self._recent_values[-1])
        return (
            observation,
            reward,
            terminated,
            truncated,
            {**info, "applied_action": applied_action, "fallback_active": is_active},
        )

    def _limit_action(self, action: Any) -> Any:
        space = self.plant_action_space
        if not isinstance(space, spaces.Box):
            return deepcopy(action)
        action = np.reshape(action, space.shape).astype(float).clip(space.low, space.high)
        if (agent_weight := (self._safe_step_count - self.lookahead + 1) / self.lookahead) < 1:
            action = agent_weight * action + (1 - agent_weight) * self.get_controller_action()
        if self.max_move is not None:
            reference = self.get_controller_action() if self._last_action is None else self._last_action
            action = action.clip(reference - self.max_move, reference + self.max_move)
        if self.max_deviation is not None:
            reference = self.get_controller_action()
            action = action.clip(reference - self.max_deviation, reference + self.max_deviation)
        return action.astype(space.dtype)

    def _observe(self, observation: Any) -> None:
        self._observation, self._controller_action = observation, None
        is_safe = True
        if self._channels:
            values = np.asarray(spaces.flatten(self.observation_space, observation), float)[self._channels]
            self._recent_values.append(values)
            rate = (values - self._recent_values[0]) / max(1, len(self._recent_values) - 1)
            is_safe = self._is_within_bounds(np.array([values, values + self.lookahead * rate]))
        self._safe_step_count = self._safe_step_count + 1 if is_safe else 0

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        return bool(((values >= self._bounds[0]) & (values <= self._bounds[1])).all())


def _validate_safe_bounds(safe_bounds: Any, space: spaces.Space) -> dict[int, tuple[float, float]]:
    channel_count = spaces.flatdim(space)
    try:
        bounds = {int(str(index)): (float(low), float(high)) for index, (low, high) in safe_bounds.items()}
        if all(0 <= index < channel_count and low < high for index, (low, high) in bounds.items()):
            return bounds
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValueError(
        f"safe_bounds must map channel indices from 0 to {channel_count - 1} to (low, high) with low < high, got "
        f"{safe_bounds!r}. For a one-sided bound, use infinity as the other."
    )


def _validate_limit(name: str, limit: ArrayLike | None, space: spaces.Space) -> np.ndarray | None:
    if limit is None:
        return None
    if not isinstance(space, spaces.Box):
        raise ValueError(f"{name} must be None unless the action space is a Box, got {limit!r} for {space}.")
    values = np.asarray(limit, float)
    if values.shape not in ((), space.shape) or not (values > 0).all():
        raise ValueError(
            f"{name} must be a positive number, or an array of them with shape {space.shape}, got {limit!r}."
        )
    return np.broadcast_to(values, space.shape)


def find_fallback(env: gym.Env) -> FallbackControllerWrapper | None:
    """Return the outermost ``FallbackControllerWrapper`` of ``env``."""
    return find_wrapper(env, FallbackControllerWrapper)
