"""N-step returns for Dict observation spaces. Saved models refer to the buffer by its module and class name."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize


class _ArrayDictIndexer:
    """Applies one NumPy index to every array of a dict."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays

    def __getitem__(self, index: Any) -> dict[str, np.ndarray]:
        return {key: array[index] for key, array in self._arrays.items()}


class DictNStepReplayBuffer(DictReplayBuffer):
    """
    Stores transitions as ``DictReplayBuffer`` does, and samples them with the code of ``NStepReplayBuffer``.

    :param n_steps: Number of rewards in each return.
    :param gamma: The model's discount factor.
    """

    def __init__(self, *args: Any, n_steps: int = 3, gamma: float = 0.99, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_steps, self.gamma = n_steps, gamma

    def _get_samples(  # type: ignore[override]
        self, batch_inds: np.ndarray, env: VecNormalize | None = None
    ) -> DictReplayBufferSamples:
        view: Any = NStepReplayBuffer.__new__(NStepReplayBuffer)
        vars(view).update(
            vars(self),
            observations=_ArrayDictIndexer(self.observations),
            next_observations=_ArrayDictIndexer(self.next_observations),
            to_torch=self._convert_to_tensors,
        )
        return DictReplayBufferSamples(*view._get_samples(batch_inds, env))

    def _convert_to_tensors(self, value: np.ndarray | dict[str, np.ndarray]) -> Any:
        if isinstance(value, dict):
            return {key: self.to_torch(array) for key, array in value.items()}
        return self.to_torch(value)
