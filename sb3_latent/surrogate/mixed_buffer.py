"""A replay buffer whose batches contain recorded transitions beside the simulated ones."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_latent.surrogate.task import PlantTask
from sb3_latent.surrogate.training_env import TrainingVecEnv

_MAX_RECORDED_FRACTION = 0.5


class MixedReplayBuffer:
    """
    The recorded fraction of a batch is the model's relative error, so a poor model is relied on less.

    :param simulated_buffer: The agent's own buffer, which receives its steps in ``env``.
    """

    def __init__(self, simulated_buffer: ReplayBuffer, env: TrainingVecEnv, task: PlantTask, seed: int) -> None:
        self._simulated_buffer, self._generator = simulated_buffer, np.random.default_rng(seed)
        self.add = simulated_buffer.add
        self._recorded_fraction = min(task.prediction_check.mean_error, _MAX_RECORDED_FRACTION)
        dataset = task.dataset
        rows, histories = dataset.step_rows, dataset.get_histories(np.arange(len(dataset)))
        actions, encoded_actions = dataset.actions[rows], dataset.encoded_actions[rows]
        next_readings = dataset.readings[rows + 1]
        next_histories = dataset.window.append_row(histories.reshape(len(rows), -1), next_readings, encoded_actions)
        rewards, is_terminated = task.objective.evaluate(dataset.readings[rows], actions, next_readings, dataset.moves)
        features, next_features = (
            env.compute_features(task.to_observations(values.reshape(histories.shape)))
            for values in (histories, next_histories)
        )
        columns = (
            features,
            encoded_actions if isinstance(dataset.action_space, spaces.Box) else actions,
            next_features,
            is_terminated.astype(np.float32),
            env.standardize_rewards(rewards, is_terminated),
            np.full(len(rows), env.gamma, np.float32),
        )
        self._columns = [th.from_numpy(column.reshape(len(rows), -1)) for column in columns]

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        indices = self._generator.integers(len(self._columns[0]), size=int(self._recorded_fraction * batch_size))
        samples = self._simulated_buffer.sample(batch_size - len(indices))
        pairs = zip(samples, self._columns, strict=True)
        fields: list[Any] = [None if rows is None else th.cat([rows, column[indices]]) for rows, column in pairs]
        return ReplayBufferSamples(*fields)
