"""The frames, bounds and zero padding of ``VecFrameStack`` observations."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_latent.space_utils import Subspaces, get_flat_sizes, get_subspaces, merge_subspaces
from sb3_latent.wrapper_chain import find_wrapper


def find_frame_stack(env: VecEnv | None) -> VecFrameStack | None:
    return find_wrapper(env, VecFrameStack)


def get_frame_count(env: VecEnv) -> int:
    stack = find_frame_stack(env)
    return stack.stacked_obs.n_stack if stack else 1


def get_corrected_subspaces(subspaces: Subspaces, env: VecEnv | None) -> Subspaces:
    """Return ``subspaces`` with bounds in the order of the data. ``VecFrameStack`` repeats bounds and tiles data."""
    if (stack := find_frame_stack(env)) is None:
        return subspaces
    stacked_subspaces = get_subspaces(stack.observation_space)
    frame_subspaces: dict[Any, Any] = get_subspaces(get_corrected_space(stack.venv))

    def correct_bounds(key: Any, subspace: Any) -> spaces.Space:
        if stacked_subspaces.get(key) != subspace:
            return subspace
        frame = frame_subspaces[key]
        repetitions = np.floor_divide(subspace.shape, frame.shape)
        return spaces.Box(np.tile(frame.low, repetitions), np.tile(frame.high, repetitions), dtype=subspace.dtype)

    return {key: correct_bounds(key, subspace) for key, subspace in subspaces.items()}


def get_corrected_space(env: Any) -> spaces.Space:
    vec_env = env if isinstance(env, VecEnv) else None
    return merge_subspaces(get_corrected_subspaces(get_subspaces(env.observation_space), vec_env))


def get_frame_layout(subspaces: Subspaces, env: VecEnv | None) -> tuple[Subspaces, int]:
    """Return the subspaces of one frame and the frame count, which is 1 unless ``subspaces`` are stacked vectors."""
    stack = find_frame_stack(env)
    stacked_subspaces = get_subspaces(stack.observation_space) if stack else {}
    if stack is None or any(
        stacked_subspaces.get(key) != subspace or len(subspace.shape or ()) != 1 for key, subspace in subspaces.items()
    ):
        return get_corrected_subspaces(subspaces, env), 1
    inner_subspaces = get_subspaces(get_corrected_space(stack.venv))
    frame_subspaces = {key: inner_subspaces[key] for key in subspaces}
    return frame_subspaces, sum(get_flat_sizes(subspaces)) // sum(get_flat_sizes(frame_subspaces))


def get_frame_channel_indices(frame_subspaces: Subspaces, frame_count: int) -> np.ndarray:
    """Return, for each channel of a flattened stack, its index within one frame."""
    sizes = get_flat_sizes(frame_subspaces)
    blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return np.concatenate([np.tile(block, frame_count) for block in blocks])


def split_frames(states: th.Tensor, subspace_sizes: list[int], frame_count: int) -> th.Tensor:
    """Reshape flattened stacks to ``(batch, frames, channels)``."""
    if len(subspace_sizes) == 1:
        return states.reshape(-1, frame_count, subspace_sizes[0] // frame_count)
    blocks = states.split(subspace_sizes, dim=1)
    return th.cat([split_frames(block, [block.shape[1]], frame_count) for block in blocks], dim=2)


def merge_frames(stacks: th.Tensor, subspace_sizes: list[int]) -> th.Tensor:
    """Invert ``split_frames``."""
    if len(subspace_sizes) == 1:
        return stacks.flatten(1)
    blocks = stacks.split([size // stacks.shape[1] for size in subspace_sizes], dim=2)
    return th.cat([block.flatten(1) for block in blocks], dim=1)


def fill_padding(stacks: th.Tensor, padding_distance: th.Tensor, tolerance: th.Tensor) -> th.Tensor:
    """
    Replace the padding frames at the start of an episode with the mean of the valid frames.

    :param padding_distance: The difference between each value and the padding value of its channel.
    :param tolerance: For each frame, the largest distance that counts as padding. Negative for the newest frame.
    """
    is_valid = (padding_distance.abs().amax(dim=2, keepdim=True) > tolerance).cumsum(dim=1).clamp(max=1)
    is_valid = is_valid.to(stacks.dtype)
    mean = (stacks * is_valid).sum(dim=1, keepdim=True) / is_valid.sum(dim=1, keepdim=True)
    return th.where(is_valid > 0, stacks, mean)
