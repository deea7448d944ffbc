"""A random excitation signal for system identification."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.data.fallback_client import FallbackClient
from sb3_latent.window import get_action_cardinalities

_HOLD_PARETO_SHAPE = 1.5  # an action is held for at least k steps with probability k ** -1.5
_MAX_HOLD_STEPS = 32
_DITHER_AMPLITUDE = 0.1  # of a continuous action's range
_LEVEL_CHANGE_PROBABILITY = 0.1  # of each adjacent value of a discrete action


class RandomPolicy:
    """
    Samples uniform actions and holds each for a Pareto-distributed number of steps.

    Most holds last one or two steps. The occasional long hold excites slow dynamics.

    If the environment has a fallback controller, the samples are only a bounded dither on that controller's action.
    """

    def __init__(self, env: VecEnv, seed: int | None) -> None:
        self._env, self._generator = env, np.random.default_rng(seed)
        self._space: Any = env.action_space
        self._fallback = FallbackClient.find(env)
        self._cardinalities = None if isinstance(self._space, spaces.Box) else get_action_cardinalities(self._space)
        if isinstance(self._space, spaces.Box) and not self._space.is_bounded():
            raise ValueError(
                f"action_space must have finite bounds for random actions, got {self._space}. Pass a policy."
            )
        self._has_action_masks = False
        with suppress(AttributeError, NotImplementedError):  # a simulator such as EnvPool has no attribute lookup
            self._has_action_masks = self._cardinalities is not None and env.has_attr("action_masks")
        sample_dim = sum(self._cardinalities) if self._cardinalities else spaces.flatdim(self._space)
        self._samples = np.zeros((env.num_envs, sample_dim))
        self._remaining_steps = np.zeros(env.num_envs)

    def __call__(self, episode_starts: np.ndarray) -> np.ndarray:
        """Return one action for each environment. A hold ends where ``episode_starts`` is True."""
        is_expired = (self._remaining_steps < 1) | episode_starts
        self._samples[is_expired] = self._generator.random(self._samples[is_expired].shape)
        hold_steps = 1 + self._generator.pareto(_HOLD_PARETO_SHAPE, is_expired.sum())
        self._remaining_steps[is_expired] = np.minimum(hold_steps, _MAX_HOLD_STEPS)
        self._remaining_steps -= 1
        if self._fallback is not None:
            actions = self._add_dither(self._fallback.get_controller_actions().reshape(len(episode_starts), -1))
        elif self._cardinalities is None:
            actions = self._space.low.ravel() + self._samples * (self._space.high - self._space.low).ravel()
        else:  # each discrete component takes the valid value with the highest sample
            scores = self._samples
            if self._has_action_masks:
                scores = scores + np.reshape(self._env.env_method("action_masks"), scores.shape)
            score_blocks = np.split(scores, np.cumsum(self._cardinalities)[:-1], axis=1)
            indices = np.stack([block.argmax(axis=1) for block in score_blocks], axis=1)
            actions = indices + np.ravel(getattr(self._space, "start", 0))
        return actions.astype(self._space.dtype).reshape(len(actions), *self._space.shape)

    def _add_dither(self, actions: np.ndarray) -> np.ndarray:
        samples = self._samples[:, : actions.shape[1]]
        if self._cardinalities is None:
            low, high = self._space.low.ravel(), self._space.high.ravel()
            return (actions + _DITHER_AMPLITUDE * (2 * samples - 1) * (high - low)).clip(low, high)
        shifts = np.select([samples < _LEVEL_CHANGE_PROBABILITY, samples > 1 - _LEVEL_CHANGE_PROBABILITY], [-1, 1])
        start = np.ravel(getattr(self._space, "start", 0))
        return (actions + shifts).clip(start, start + np.array(self._cardinalities) - 1)
