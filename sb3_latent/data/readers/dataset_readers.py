"""Readers of SB3 replay buffers and Minari datasets, which store their own spaces."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_latent.data.transitions import Transitions
from sb3_latent.space_utils import Subspaces, flatten_batch, get_flat_sizes, get_vector_subspaces
from sb3_latent.window import find_history

MINARI_PREFIX = "minari:"


def open_dataset(source: Any, allow_pickle: bool) -> Any:
    """Return a replay buffer or a Minari dataset, or None if ``source`` does not refer to one."""
    if isinstance(source, ReplayBuffer) or hasattr(source, "iterate_episodes"):
        return source
    if isinstance(source, str) and source.startswith(MINARI_PREFIX):
        try:
            import minari
        except ImportError:
            raise ImportError("Minari datasets need the minari extra: pip install '.[minari]'.") from None
        return minari.load_dataset(source.removeprefix(MINARI_PREFIX))
    if not isinstance(source, str | os.PathLike):
        return None
    if (path := Path(source)).suffix.lower() not in (".pkl", ".pickle") or not path.is_file():
        return None
    if not allow_pickle:
        raise ValueError(
            f"{path} is a pickle, which can execute code. If you trust it, set allow_pickle=True (--allow-pickle)."
        )
    if not isinstance(buffer := load_from_pkl(path), ReplayBuffer):
        raise ValueError(
            f"{path} contains a {type(buffer).__name__}, expected an SB3 ReplayBuffer. Save arrays as .npy."
        )
    return buffer


def read_dataset_states(dataset: Any) -> np.ndarray:
    """Return every observation, oldest first. The environments of a buffer are interleaved."""
    subspaces = get_vector_subspaces(dataset.observation_space)
    if isinstance(dataset, ReplayBuffer):
        return _flatten_buffer_observations(dataset.observations, _get_filled_indices(dataset), subspaces)
    return np.concatenate([flatten_batch(episode.observations, subspaces) for episode in dataset.iterate_episodes()])


def read_dataset_transitions(dataset: Any) -> Transitions:
    """If the observation is a history, keep only its newest reading."""
    subspaces, history = get_vector_subspaces(dataset.observation_space), find_history(dataset.observation_space)
    subspaces = dict([history]) if history else subspaces
    read_transitions = _read_buffer_transitions if isinstance(dataset, ReplayBuffer) else _read_minari_transitions
    log = read_transitions(dataset, subspaces)
    if history:
        return replace(log, observations=history[1].window.newest_reading(log.observations))
    return replace(
        log, keys=None if None in subspaces else dict(zip(subspaces, get_flat_sizes(subspaces), strict=True))
    )


def _get_filled_indices(buffer: ReplayBuffer) -> np.ndarray:
    if buffer.size() == 0:
        raise ValueError("The replay buffer is empty. Collect some steps first.")
    # With optimize_memory_usage, the slot at pos holds the newest next observation, not the oldest one.
    older_indices = range(buffer.pos + buffer.optimize_memory_usage, buffer.buffer_size) if buffer.full else ()
    return np.fromiter(chain(older_indices, range(buffer.pos)), int)


def _flatten_buffer_observations(observations: Any, indices: np.ndarray, subspaces: Subspaces) -> np.ndarray:
    def select_rows(values: np.ndarray) -> np.ndarray:
        return values[indices].reshape(len(indices) * values.shape[1], -1)

    return flatten_batch(
        {key: select_rows(observations[key]) for key in subspaces}
        if isinstance(observations, dict)
        else select_rows(observations),
        subspaces,
    )


def _read_buffer_transitions(buffer: ReplayBuffer, subspaces: Subspaces) -> Transitions:
    indices = _get_filled_indices(buffer)
    observations = _flatten_buffer_observations(buffer.observations, indices, subspaces).reshape(
        len(indices), buffer.n_envs, -1
    )
    episode_starts = np.roll(buffer.dones[indices] > 0, 1, axis=0)
    if not buffer.optimize_memory_usage:  # each call of learn() resets the environment without setting done
        next_observations = _flatten_buffer_observations(buffer.next_observations, indices, subspaces).reshape(
            observations.shape
        )
        episode_starts[1:] |= (next_observations[:-1] != observations[1:]).any(axis=2)
    actions, space = buffer.actions[indices], buffer.action_space
    if isinstance(space, spaces.Box):  # SB3 stores actions scaled to [-1, 1]
        actions = space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel()
    return Transitions.from_vectorized_steps(observations, actions, episode_starts)


def _read_minari_transitions(dataset: Any, subspaces: Subspaces) -> Transitions:
    episodes = [
        Transitions(flatten_batch(episode.observations, subspaces)[:-1], episode.actions, np.zeros(len(episode), bool))
        for episode in dataset.iterate_episodes()
    ]
    return Transitions.concatenate(episodes)
