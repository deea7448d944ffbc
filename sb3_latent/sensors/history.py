"""A wrapper whose observation is a window of recent readings and actions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent.sensors.fallback import FallbackControllerWrapper, find_fallback
from sb3_latent.space_utils import Subspaces, get_flat_sizes, get_vector_subspaces
from sb3_latent.window import (
    HISTORY_KEY,
    NONZERO_START_HINT,
    HistoryBox,
    Window,
    encode_actions,
    find_history,
    get_encoded_action_size,
    has_nonzero_start,
)

DEFAULT_LENGTH = 24
MAX_LENGTH = 256


def get_history_subspaces(space: spaces.Space) -> Subspaces:
    """Return the subspaces that a history records. This excludes ``desired_goal``, which HER relabels."""
    return {
        key: subspace
        for key, subspace in get_vector_subspaces(space).items()
        if key not in ("desired_goal", HISTORY_KEY)
    }


def _validate_setpoints(setpoints: Any, channel_count: int) -> tuple[tuple[int, int], ...]:
    if isinstance(setpoints, Mapping):  # an EnvSpec in JSON has strings as keys
        setpoints = {int(key) if str(key).isdecimal() else key: value for key, value in setpoints.items()}
    is_valid = isinstance(setpoints, Mapping) and all(
        isinstance(index, Integral) and 0 <= int(index) < channel_count for index in (*setpoints, *setpoints.values())
    )
    if not is_valid:
        raise ValueError(
            f"setpoints must map the index of a measured channel to the index of its setpoint, each from 0 to "
            f"{channel_count - 1}, got {setpoints!r}. If a setpoint is not in the observation, add it as a channel."
        )
    if shared_indices := setpoints.keys() & set(setpoints.values()):
        raise ValueError(
            f"setpoints uses channel {min(shared_indices)} both as a measured channel and as a setpoint, got "
            f"{setpoints!r}. A setpoint is a channel that the actions do not affect."
        )
    return tuple(sorted((int(measured), int(setpoint)) for measured, setpoint in setpoints.items()))


class SensorHistoryWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Make the observation a window of the latest readings and actions, from which an observer can estimate the state.

    The window is one flat Box of ``length`` rows, oldest first. A row holds a reading, the preceding action and a
    validity flag of 1. At an episode's start, padding rows repeat its first reading, with zeros for action and flag.
    A Dict keeps its keys, and gains the window as ``"history"``, without images and ``"desired_goal"``.

    >>> env = SensorHistoryWrapper(gym.make("MountainCarContinuous-v0"), length=3)
    >>> env.reset(seed=0)[0].reshape(3, -1).round(2).tolist()[0][1:]
    [0.0, 0.0, 0.0]

    :param env: Put wrappers that change actions or observations inside this one, and ``VecNormalize`` outside it.
        ``RescaleAction`` can be on either side. With a ``FallbackControllerWrapper``, the applied action is recorded.
    :param length: The number of steps in the window. It should be several times the sensor delay.
    :param setpoints: Maps the index of a measured channel to the index of its setpoint, in the flattened reading.
        The observer's latent then contains each tracking error.
    """

    def __init__(self, env: gym.Env, length: int = DEFAULT_LENGTH, setpoints: Mapping[int, int] | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, length=length, setpoints=setpoints)
        gym.Wrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(length, Integral) or not 2 <= length <= MAX_LENGTH:
            raise ValueError(f"length must be an integer from 2 to {MAX_LENGTH}, got {length!r}.")
        if find_history(space) or (isinstance(space, spaces.Dict) and HISTORY_KEY in space.spaces):
            raise ValueError(
                f"env.observation_space must not contain a history or the key {HISTORY_KEY!r}, got {space}. "
                "Apply SensorHistoryWrapper only once, or rename that key."
            )
        self._subspaces: Subspaces = get_history_subspaces(space)
        action_size = get_encoded_action_size(env.action_space)
        channel_count = sum(get_flat_sizes(self._subspaces))
        setpoint_pairs = () if setpoints is None else _validate_setpoints(setpoints, channel_count)
        self.window: Window = Window(int(length), channel_count, action_size, setpoint_pairs)
        history_space = HistoryBox(self.window, self._subspaces)
        self.observation_space = (
            spaces.Dict({**space, HISTORY_KEY: history_space}) if isinstance(space, spaces.Dict) else history_space
        )
        self._history: np.ndarray = np.zeros(self.window.size, np.float32)
        self._encoded_action_cache: dict[int, np.ndarray] = {}
        self._fallback: FallbackControllerWrapper | None = find_fallback(env)
        self._has_nonzero_start: bool = has_nonzero_start(env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._history = self.window.create_history(self._flatten_reading(observation))
        return self._build_observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._has_nonzero_start and np.asarray(action, self.action_space.dtype) not in self.action_space:
            raise ValueError(f"action must be in {self.action_space}, got {action}. {NONZERO_START_HINT}")
        if self._fallback is None:  # before step(), which may modify the action in place
            encoded_action = self._encode_action(action, self.action_space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._fallback is not None:
            encoded_action = self._encode_action(info["applied_action"], self._fallback.plant_action_space)
        self._history = self.window.append_row(self._history, self._flatten_reading(observation), encoded_action)
        return self._build_observation(observation), reward, terminated, truncated, info

    def _encode_action(self, action: Any, space: spaces.Space) -> np.ndarray:
        if not isinstance(space, spaces.Discrete):
            return encode_actions(np.asarray(action)[None], space)[0].astype(np.float32)
        if (action := int(action)) not in self._encoded_action_cache:
            self._encoded_action_cache[action] = encode_actions(np.array([action]), space)[0].astype(np.float32)
        return self._encoded_action_cache[action]

    def _flatten_reading(self, observation: Any) -> np.ndarray:
        if isinstance(self._subspaces.get(None), spaces.Box):
            return np.asarray(observation, np.float32).ravel()
        values = observation if None not in self._subspaces else {None: observation}
        return np.concatenate(
            [np.asarray(spaces.flatten(subspace, values[key])) for key, subspace in self._subspaces.items()],
            dtype=np.float32,
        )

    def _build_observation(self, observation: Any) -> Any:
        history = self._history.copy()
        return history if None in self._subspaces else {**observation, HISTORY_KEY: history}
