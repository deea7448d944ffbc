"""The surrogate in standardized form, on which an algorithm's settings suit every plant."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_latent.pretraining.observer.fit import compute_error_scale
from sb3_latent.surrogate.surrogate_env import SurrogateVecEnv

FeatureFunction = Callable[[np.ndarray], np.ndarray]

_VALUE_SCALE = 0.5
_TYPICAL_ERROR, _MAX_ERROR = 0.5, 4.0  # in RMS errors of the log


class TrainingVecEnv(VecEnvWrapper):
    """
    Observations are the frozen extractor's features, which are thus computed once and not in every gradient step.

    A value of the wrapped environment is ``value_offset + value_scale * value``. Its continuous action is
    ``action_offset + action_scale * action``, where the logged actions have zero mean and unit variance.

    The reward has two additional costs, whose weights are in standard deviations of the logged rewards: ``move_weight``
    for a move by the std of the logged actions, and ``error_weight`` for a tracking error of the log's RMS.
    """

    venv: SurrogateVecEnv

    def __init__(self, venv: SurrogateVecEnv, compute_features: FeatureFunction, gamma: float) -> None:
        dataset, action_space = venv.plant.dataset, venv.action_space
        if isinstance(action_space, spaces.Box):
            half_range = np.where(action_space.high > action_space.low, action_space.high - action_space.low, 1) / 2
            self.action_offset = action_space.low + half_range * (1 + dataset.action_mean.reshape(action_space.shape))
            self.action_scale = half_range * dataset.action_std.reshape(action_space.shape)
            bounds = (np.array([action_space.low, action_space.high]) - self.action_offset) / self.action_scale
            action_space = spaces.Box(*bounds.astype(np.float32))
        feature_shape = compute_features(venv.reset()).shape[1:]
        super().__init__(venv, spaces.Box(-np.inf, np.inf, feature_shape), action_space)
        self.compute_features, self.gamma = compute_features, gamma
        log_rewards = venv.objective.evaluate_log(dataset)
        self.reward_scale = float(log_rewards.std()) or float(abs(log_rewards.mean())) or 1.0
        self.value_offset = log_rewards.mean() / (1 - gamma)
        self.value_scale = self.reward_scale * _VALUE_SCALE / (1 - gamma)
        self.move_weight = self.error_weight = 0.0
        self._error_scale = compute_error_scale(dataset.window, dataset.readings)

    def to_plant_actions(self, actions: np.ndarray) -> np.ndarray:
        if not isinstance(space := self.venv.action_space, spaces.Box):
            return actions
        return (self.action_offset + self.action_scale * actions).clip(space.low, space.high).astype(space.dtype)

    def reset(self) -> np.ndarray:
        return self.compute_features(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.to_plant_actions(actions))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, is_done, infos = self.venv.step_wait()
        done_indices = np.flatnonzero(is_done)
        final_observations = (infos[index]["terminal_observation"][None] for index in done_indices)
        features = self.compute_features(np.concatenate([observations, *final_observations]))
        is_terminated = np.zeros(self.num_envs, bool)
        for index, final_features in zip(done_indices, features[self.num_envs :], strict=True):
            infos[index]["terminal_observation"] = final_features
            is_terminated[index] = not infos[index]["TimeLimit.truncated"]
        rewards = self.standardize_rewards(rewards - self.reward_scale * self._compute_shaping_costs(), is_terminated)
        return features[: self.num_envs], rewards, is_done, infos

    def standardize_rewards(self, rewards: np.ndarray, is_terminated: np.ndarray) -> np.ndarray:
        rewards = rewards - (1 - self.gamma) * self.value_offset
        rewards[is_terminated] -= self.gamma * self.value_offset
        return (rewards / self.value_scale).astype(np.float32)

    def _compute_shaping_costs(self) -> np.ndarray:
        dataset = self.venv.plant.dataset
        costs = self.move_weight * (self.venv.moves / dataset.action_std).mean(axis=1)
        if dataset.window.setpoints:
            errors = np.abs(dataset.window.compute_errors(self.venv.next_readings)) / self._error_scale
            costs += self.error_weight * (np.minimum(errors, _MAX_ERROR).mean(axis=1) - _TYPICAL_ERROR)
        return costs
