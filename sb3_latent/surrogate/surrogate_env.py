"""The surrogate: a batched ``VecEnv`` with the plant's spaces, which simulates randomized copies of the plant."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_latent.surrogate.objective import Objective
from sb3_latent.surrogate.reward_shaping import create_reward_shaper
from sb3_latent.surrogate.simulator import PlantModel, Simulator
from sb3_latent.window import encode_actions

_EPISODE_START_PROBABILITY = 0.3  # a log is mostly steady state, so its initial states are oversampled
_SETPOINT_CHANGE_PROBABILITY, _SETPOINT_JITTER = 0.6, 0.4  # the jitter is relative to the setpoint's std
_LOAD_PROBABILITY, _LOAD_STD = 0.6, 0.1  # an encoded action has the range 2
# Innovations contain model errors that the log's dither caused, so two thirds of the episodes scale them down.
_MAX_INNOVATION_SCALE = 1.5
_GAIN_LOG_STD = 0.15
_MAX_LAG = 0.4  # the weight of the previous action in the applied one
# Without a controller there are few episodes, and most of their steps may be falls.
_EXPLORATORY_START_PROBABILITY = 0.6
_JITTER_PROBABILITY, _JITTER_STD = 0.5, 0.3  # of an initial state, in stds of the readings


class SurrogateVecEnv(VecEnv):
    """
    Each episode starts from a state of the log, often with another setpoint, and replays the log's disturbances.

    Each environment uses one member of the model. If the data come from a controller, each continuous actuator has
    a hidden load, gain and lag, and a reading outside the log's range is penalized, since the model is not known there.

    :param observation_space: The plant's space: a history, or one reading.
    :param envs_per_member: The number of environments for each member of the model.
    :param episode_length: The number of steps after which an episode is truncated.
    """

    def __init__(
        self,
        plant: PlantModel,
        objective: Objective,
        observation_space: spaces.Space,
        envs_per_member: int,
        episode_length: int,
        seed: int,
    ) -> None:
        dataset, self.render_mode = plant.dataset, None
        super().__init__(envs_per_member * plant.dynamics.member_count, observation_space, dataset.action_space)
        self.plant, self.objective, self.episode_length = plant, objective, episode_length
        self._generator = np.random.default_rng(seed)
        self._simulator = Simulator(plant, np.zeros(self.num_envs, int))
        self._start_steps = np.flatnonzero(dataset.step_ages == 0)
        self._setpoint_std = dataset.readings[:, dataset.window.setpoint_channels].std(axis=0)
        self._jitter_std = _JITTER_STD * dataset.readings.std(axis=0)
        for first, second in dataset.angle_pairs:
            self._jitter_std[[first, second]] = np.hypot(*self._jitter_std[[first, second]]), 0
        self._remaining_steps = np.zeros(self.num_envs, int)
        shape = self.num_envs, dataset.window.actions
        self._loads, self._gains, self._lags, self._applied_actions = np.zeros((4, *shape), np.float32)
        self._shape_rewards = create_reward_shaper(dataset, objective)

    def reset(self) -> np.ndarray:
        if self._seeds[0] is not None:
            self._generator = np.random.default_rng(self._seeds[0])
        self._reset_seeds()
        self._restart(np.arange(self.num_envs))
        self._remaining_steps -= self._generator.integers(self.episode_length, size=self.num_envs)  # desynchronizes
        return self._get_observations()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._simulator.limit_moves(np.asarray(actions))

    def step_wait(self) -> VecEnvStepReturn:
        simulator, encoded_actions = self._simulator, encode_actions(self._actions, self.action_space)
        self.moves = simulator.compute_moves(encoded_actions)
        readings = simulator.readings
        self.next_readings = next_readings = simulator.step(encoded_actions, self._perturb_actions(encoded_actions))
        rewards, is_terminated = self.objective.evaluate(readings, self._actions, next_readings, self.moves)
        rewards = self._shape_rewards(rewards, next_readings)

        self._remaining_steps -= 1
        is_done = is_terminated | (self._remaining_steps <= 0)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if len(done_indices := np.flatnonzero(is_done)):
            for index, observation in zip(done_indices, self._get_observations(done_indices), strict=True):
                infos[index] = {"terminal_observation": observation, "TimeLimit.truncated": not is_terminated[index]}
            self._restart(done_indices)
        return self._get_observations(), rewards.astype(np.float32), is_done, infos

    def _get_observations(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self._simulator.get_observations(self.observation_space)[indices].copy()

    def _perturb_actions(self, actions: np.ndarray) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Box) or not self.plant.dataset.has_controller:
            return actions
        targets = (self._gains * actions + self._loads).clip(-1, 1)
        lags = self._lags * self._simulator.histories[:, -2, -1:]  # no action precedes an episode
        self._applied_actions[:] = targets + lags * (self._applied_actions - targets)
        return self._applied_actions

    def _restart(self, indices: np.ndarray) -> None:
        dataset, generator, count = self.plant.dataset, self._generator, len(indices)
        steps = generator.integers(len(dataset), size=count)
        start_probability = _EPISODE_START_PROBABILITY if dataset.has_controller else _EXPLORATORY_START_PROBABILITY
        is_start = generator.random(count) < start_probability
        self._simulator.restart(indices, np.where(is_start, generator.choice(self._start_steps, count), steps))
        self._remaining_steps[indices] = self.episode_length
        if not dataset.has_controller:
            changed_indices = indices[generator.random(count) < _JITTER_PROBABILITY]
            changes = generator.normal(0, self._jitter_std, (len(changed_indices), dataset.window.readings))
            self._simulator.shift_readings(changed_indices, changes)
        if dataset.window.setpoints:
            changed_indices = indices[generator.random(count) < _SETPOINT_CHANGE_PROBABILITY]
            rows = generator.integers(len(dataset.readings), size=(len(changed_indices), len(self._setpoint_std)))
            setpoints = dataset.readings[rows, dataset.window.setpoint_channels]  # in new combinations
            setpoints = generator.normal(setpoints, _SETPOINT_JITTER * self._setpoint_std)
            self._simulator.set_setpoints(changed_indices, setpoints)
        scales = np.tile(generator.uniform(0, _MAX_INNOVATION_SCALE, (count, 1)).clip(0, 1), dataset.window.readings)
        scales[:, dataset.window.setpoint_channels] = 1
        self._simulator.innovation_scales[indices] = scales
        shape = count, dataset.window.actions
        self._gains[indices] = gains = generator.lognormal(0, _GAIN_LOG_STD, shape)
        loads = generator.normal(0, np.minimum(_LOAD_STD, dataset.action_std), shape)
        loads *= generator.random((count, 1)) < _LOAD_PROBABILITY
        self._loads[indices] = loads + (1 - gains) * dataset.action_mean  # the gain pivots on the mean action
        self._lags[indices] = generator.uniform(-_MAX_LAG, _MAX_LAG, shape).clip(0)
        self._applied_actions[indices] = self._simulator.last_actions[indices]

    def close(self) -> None:
        """There are no resources to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"The surrogate has no sub-environments, so it cannot call their method {method_name!r}.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
