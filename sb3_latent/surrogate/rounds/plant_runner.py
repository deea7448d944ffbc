"""Episodes on the plant."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_latent.controllers import get_latest_reading
from sb3_latent.data.fallback_client import FallbackClient
from sb3_latent.data.random_policy import RandomPolicy
from sb3_latent.data.rollouts import check_finite
from sb3_latent.surrogate.rounds.journal import Journal
from sb3_latent.window import decode_box_actions, encode_actions

MIN_ROUND_STEPS = 100

# Without a controller, random actions grow from this fraction of their range during the first round. Full-scale
# actions alone would drive a sensitive plant far from where a policy will operate it.
_INITIAL_AMPLITUDE = 0.15
_EXPLORATION_FRACTION = 0.05  # without a controller: the weight of a random action, or its probability if discrete


class PlantRunner:
    """Steps the one environment that the user gave. It resets it only to start an episode."""

    def __init__(self, env: gym.Env, journal: Journal, seed: int) -> None:
        self._env, self._journal, self._seed = env, journal, seed
        self._vec_env = DummyVecEnv([lambda: env])  # is never stepped, since it would reset the plant after an episode
        self._fallback = FallbackClient.find(self._vec_env)

    def run_episode(self, model: Any, policy_id: int | None, authority: float, max_step_count: int) -> None:
        """
        :param model: If None, the actions are random, or a dither on the controller's.
        :param max_step_count: The episode ends early when the journal has this many steps.
        """
        env, journal = self._env, self._journal
        seed = int(np.random.SeedSequence([self._seed, journal.reset_count]).generate_state(1)[0])
        random_policy, generator = RandomPolicy(self._vec_env, seed), np.random.default_rng(seed)
        observation, _ = env.reset(seed=seed)
        journal.append("reset", policy_id=policy_id, authority=authority, reading=self._get_reading(observation))
        is_done = False
        while not is_done and journal.step_count < max_step_count:
            action = self._select_action(model, observation, authority, random_policy, generator)
            journal.append("request", action=action.ravel().tolist())
            observation, reward, terminated, truncated, info = env.step(action.copy()[()])
            if self._fallback is not None:
                action = self._fallback.get_applied_actions([info])
            check_finite("reward", np.array(float(reward)), journal.step_count, "Fix the environment.")
            journal.append(
                "step", action=action.ravel().tolist(), reward=float(reward), reading=self._get_reading(observation),
                terminated=bool(terminated), truncated=bool(truncated),
                fallback_active=bool(info.get("fallback_active")),
            )  # fmt: skip
            is_done = terminated or truncated

    def _get_reading(self, observation: np.ndarray) -> list[float]:
        reading = np.ravel(get_latest_reading(observation, self._env.observation_space))
        check_finite("readings", reading, self._journal.step_count, "Fix the sensor or the environment.")
        return reading.tolist()

    def _select_action(
        self,
        model: Any,
        observation: np.ndarray,
        authority: float,
        random_policy: RandomPolicy,
        generator: np.random.Generator,
    ) -> np.ndarray:
        """Return an array, which has no axes for a Discrete space."""
        if model is None:
            action, space = random_policy(np.zeros(1, bool))[0], self._env.action_space
            if self._fallback is None and isinstance(space, spaces.Box):
                amplitude = _INITIAL_AMPLITUDE ** max(0, 1 - self._journal.step_count / MIN_ROUND_STEPS)
                action = decode_box_actions(amplitude * encode_actions(action[None], space), space)[0]
            return np.asarray(action)
        space, action = self._env.action_space, model.predict(observation, deterministic=True)[0]
        if self._fallback is None:
            other_action, weight = random_policy(np.zeros(1, bool))[0], 1 - _EXPLORATION_FRACTION
        else:
            other_action, weight = self._fallback.get_controller_actions()[0], authority
        if not isinstance(space, spaces.Box):
            return np.asarray(action if generator.random() < weight else other_action)
        if self._fallback is None:
            return (weight * action + (1 - weight) * other_action).astype(space.dtype)
        max_deviation = authority * (space.high - space.low)
        return action.clip(other_action - max_deviation, other_action + max_deviation).astype(space.dtype)
