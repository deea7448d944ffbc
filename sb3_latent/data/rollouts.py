"""Collection of transitions by stepping an environment."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_latent.controllers import convert_to_action, get_latest_reading, start_episode
from sb3_latent.data.fallback_client import FallbackClient
from sb3_latent.data.random_policy import RandomPolicy
from sb3_latent.data.transitions import Transitions
from sb3_latent.space_utils import Subspaces, flatten_batch, get_subspaces
from sb3_latent.vec_env.normalization import Normalization, find_normalizers
from sb3_latent.vec_env.seeding import seed_if_unseeded
from sb3_latent.window import Window

RolloutPolicy = PolicyPredictor | Callable[[Any], Any]

_FROZEN_VEC_NORMALIZE = {"training": False, "clip_obs": np.inf}
_FROZEN_NORMALIZE_OBSERVATION = {"update_running_mean": False}


class TransitionRecorder:
    """Accumulates the steps of a ``VecEnv``."""

    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []

    def __len__(self) -> int:
        """Return the number of environment steps."""
        return len(self._steps) * len(self._steps[0][0]) if self._steps else 0

    def add(self, readings: np.ndarray, actions: np.ndarray, episode_starts: np.ndarray) -> None:
        """Record a copy of the readings and of the actions that follow them. Call it before ``step()``."""
        self._steps.append((readings.copy(), actions.copy(), episode_starts.copy()))

    def replace_last_actions(self, actions: np.ndarray) -> None:
        """Record the actions that a fallback controller applied in place of the requested ones."""
        self._steps[-1][1][:] = actions

    def to_transitions(self) -> Transitions:
        readings, actions, episode_starts = zip(*self._steps, strict=True)
        return Transitions.from_vectorized_steps(readings, actions, episode_starts, env_steps=len(self))


@contextmanager
def attach_transitions(recorder: TransitionRecorder) -> Iterator[None]:
    """Store the recorded steps on any exception as its attribute ``transitions``, so that they are not lost."""
    try:
        yield
    except BaseException as error:
        if len(recorder):
            vars(error)["transitions"] = recorder.to_transitions()
        raise


def check_finite(name: str, values: np.ndarray, step_count: int, hint: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The environment's {name} must be finite, got {values.tolist()} after {step_count} rollout steps. {hint}"
        )


def collect_transitions(
    env: gym.Env | VecEnv,
    subspaces: Subspaces,
    step_count: int,
    policy: RolloutPolicy | None,
    seed: int,
    recorder: TransitionRecorder,
    window: Window | None = None,
) -> None:
    """
    Record one row for each environment step, with unnormalized observations.

    :param subspaces: The subspaces of the observation to record.
    :param step_count: Rounded up to a multiple of the number of environments.
    :param policy: A model with ``predict``, a controller, or None for random actions.
    :param window: If given, ``subspaces`` is one history with this layout, and only its newest reading is recorded.
    """
    vec_env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    normalization = Normalization.from_env(vec_env)
    offset, scale = normalization.get_inverse_transform(subspaces)
    select_actions = _create_action_selector(vec_env, policy, normalization, seed)
    episode_starts, fallback = np.ones(vec_env.num_envs, dtype=bool), FallbackClient.find(vec_env)
    with seed_if_unseeded(vec_env, seed, force=env is not vec_env), _freeze_normalizers(vec_env):
        observations: Any = vec_env.reset()
        while len(recorder) < step_count:
            readings = offset + scale * flatten_batch(observations, subspaces)
            if window is not None:
                readings = window.newest_reading(readings)
            check_finite(
                "readings", readings, len(recorder), "The exception's attribute `transitions` holds the steps so far."
            )
            actions = select_actions(observations, episode_starts)
            recorder.add(readings, actions, episode_starts)
            observations, _, episode_starts, infos = vec_env.step(actions)
            if fallback is not None:
                recorder.replace_last_actions(fallback.get_applied_actions(infos))


def _create_action_selector(
    env: VecEnv, policy: Any, normalization: Normalization, seed: int
) -> Callable[[Any, np.ndarray], np.ndarray]:
    """Return a function from a batch of observations and episode starts to valid actions."""
    if policy is None:
        random_policy = RandomPolicy(env, seed)
        return lambda _, episode_starts: random_policy(episode_starts)
    policy_state = None
    # A controller may have a state, such as a PID's integral, so each environment has its own copy.
    prototypes = [policy, *(deepcopy(policy) for _ in range(0 if hasattr(policy, "predict") else env.num_envs - 1))]
    controllers = list(prototypes)

    def select_actions(observations: Any, episode_starts: np.ndarray) -> np.ndarray:
        nonlocal policy_state
        if hasattr(policy, "predict"):
            clipped = _clip_observations(observations, normalization)
            outputs, policy_state = policy.predict(clipped, policy_state, episode_starts, deterministic=True)
        else:
            for index in np.flatnonzero(episode_starts):
                controllers[index] = start_episode(prototypes[index])
            outputs = [
                controller(_get_raw_reading(env, observations, index, normalization))
                for index, controller in enumerate(controllers)
            ]
        return np.array([convert_to_action(output, env.action_space, "policy") for output in outputs])

    return select_actions


def _get_raw_reading(env: VecEnv, observations: Any, env_index: int, normalization: Normalization) -> Any:
    observation = {}
    for key, subspace in get_subspaces(env.observation_space).items():
        values = (observations if key is None else observations[key])[env_index]
        if any(key in stage.moments for stage in normalization.stages):
            offset, scale = normalization.get_inverse_transform({key: subspace})
            values = (offset + scale * values.ravel()).reshape(values.shape).astype(values.dtype)
        observation[key] = values
    return get_latest_reading(observation.get(None, observation), env.observation_space)


@contextmanager
def _freeze_normalizers(env: VecEnv) -> Iterator[None]:
    """Disable the normalizers' updates, and their clipping, which is not invertible."""
    with ExitStack() as stack:
        for normalizer in find_normalizers(env):
            overrides = _FROZEN_VEC_NORMALIZE if isinstance(normalizer, VecNormalize) else _FROZEN_NORMALIZE_OBSERVATION
            for name, value in overrides.items():
                stack.callback(setattr, normalizer, name, getattr(normalizer, name))
                setattr(normalizer, name, value)
        yield


def _clip_observations(observations: Any, normalization: Normalization) -> Any:
    """Apply the clipping of the outermost normalizer, which ``_freeze_normalizers`` disables and a policy expects."""
    for stage in normalization.stages[-1:]:
        if not isinstance(observations, dict):
            return observations.clip(-stage.clip, stage.clip)
        return {**observations, **{key: observations[key].clip(-stage.clip, stage.clip) for key in stage.moments}}
    return observations
