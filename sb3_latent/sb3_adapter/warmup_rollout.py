"""The extractor's ``rollout_steps``: a model's first steps are random, and its encoder is fitted to them."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_latent.data.fallback_client import FallbackClient
from sb3_latent.data.random_policy import RandomPolicy
from sb3_latent.data.rollouts import TransitionRecorder, attach_transitions, check_finite
from sb3_latent.features.base_extractor import BaseLatentExtractor
from sb3_latent.space_utils import flatten_batch


class WarmupRollout:
    """
    Takes the steps as the model's own: they are counted, logged, and stored in its replay buffer.

    If a step fails, the next call of ``run`` continues with the remaining steps.
    """

    def __init__(self, model: Any, extractors: list[BaseLatentExtractor]) -> None:
        self._recorders = {extractor: TransitionRecorder() for extractor in extractors}
        self._random_policy, self._fallback = RandomPolicy(model.env, model.seed), FallbackClient.find(model.env)
        self._remaining_steps = max(extractor.spec.rollout_steps for extractor in extractors)

    def run(self, model: Any) -> None:
        episode_starts = np.ones(model.n_envs, bool)
        while self._remaining_steps > 0:
            actions = self._random_policy(episode_starts)
            for extractor, readings in self._select_readings(model._last_obs).items():
                self._recorders[extractor].add(readings, actions, episode_starts)
            self._remaining_steps -= model.n_envs
            try:
                episode_starts = self._step(model, actions)
            except BaseException:
                model._last_obs = None  # the next learn() resets the environment
                raise
        for extractor, recorder in self._recorders.items():
            with attach_transitions(recorder):
                transitions = recorder.to_transitions()
                spec = extractor.create_spec(extractor.arguments, extractor.get_layout(), transitions)
            extractor.calibrator.broadcast_spec(extractor, spec)
            extractor.calibrator.calibrate(extractor, transitions.observations, is_final=True)
        _update_schedules(model)

    def _select_readings(self, observations: Any) -> dict[BaseLatentExtractor, np.ndarray]:
        return {
            extractor: extractor.select_readings(
                th.from_numpy(flatten_batch(observations, extractor.model_subspaces or {}))
            )
            for extractor in self._recorders
        }

    def _step(self, model: Any, actions: np.ndarray) -> np.ndarray:
        observations, rewards, dones, infos = model.env.step(actions.copy())  # step() may modify its argument
        model.num_timesteps += model.n_envs
        if self._fallback is not None:
            for recorder in self._recorders.values():
                recorder.replace_last_actions(self._fallback.get_applied_actions(infos))
        hint = "Fix the environment and call learn() again, which keeps the steps that were taken."
        for name, values in (
            ("rewards", rewards),
            *(("readings", rows) for rows in self._select_readings(observations).values()),
        ):
            check_finite(name, values, model.num_timesteps, hint)
        model._update_info_buffer(infos, dones)
        if isinstance(model, OffPolicyAlgorithm):
            assert model.replay_buffer is not None
            is_continuous = isinstance(model.action_space, spaces.Box)
            buffer_actions = model.policy.scale_action(actions) if is_continuous else actions
            model._store_transition(model.replay_buffer, buffer_actions, observations, rewards, dones, infos)
            model._episode_num += int(dones.sum())
        else:
            model._last_obs, model._last_episode_starts = observations, dones
        return dones


def _update_schedules(model: Any) -> None:
    """Account for the warm-up steps in the schedules of the learning rate and of DQN's exploration."""
    # learn() only stops after a complete rollout. With the steps beyond its total, the progress would be negative.
    rollout_length = model.n_steps if isinstance(model, OnPolicyAlgorithm) else 1
    if hasattr(model, "train_freq") and model.train_freq.unit == TrainFrequencyUnit.STEP:
        rollout_length = model.train_freq.frequency
    rollout_size = rollout_length * model.n_envs
    rollout_count = max(0, math.ceil((model._total_timesteps - model.num_timesteps) / rollout_size))
    model._total_timesteps = model.num_timesteps + rollout_count * rollout_size
    model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
    if hasattr(model, "exploration_schedule"):
        model.exploration_rate = model.exploration_schedule(model._current_progress_remaining)


def advance_call_count(callback: BaseCallback, call_count: int) -> None:
    """Add the warm-up to ``n_calls``, so that periodic callbacks still run at multiples of their frequency."""
    callback.n_calls += call_count
    for child in getattr(callback, "callbacks", ()):
        advance_call_count(child, call_count)
