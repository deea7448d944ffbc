"""The mapping from an observation space to the flat vector of channels that an encoder reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space, preprocess_obs

# A Dict's subspaces by key. Any other space is a single subspace with the key None.
Subspaces = dict[Any, spaces.Space]

_FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def get_subspaces(space: spaces.Space) -> Subspaces:
    """Return the subspaces sorted by key, because equal Dict spaces can differ in key order."""
    return dict(sorted(space.items())) if isinstance(space, spaces.Dict) else {None: space}


def merge_subspaces(subspaces: Subspaces) -> spaces.Space:
    return subspaces[None] if None in subspaces else spaces.Dict(subspaces)


def get_vector_subspaces(space: spaces.Space, normalized_image: bool = False) -> Subspaces:
    """Return the subspaces that are not images."""
    subspaces = get_subspaces(space)
    for subspace in subspaces.values():
        if not isinstance(subspace, _FLAT_SPACES):
            raise ValueError(
                f"A {type(subspace).__name__} observation space is not supported, expected Box, Discrete, "
                f"MultiDiscrete, MultiBinary or a Dict of those. {get_space_conversion_hint(subspace)}"
            )
    vector_subspaces = {
        key: subspace
        for key, subspace in subspaces.items()
        if not is_image_space(subspace, normalized_image=normalized_image)
    }
    if not vector_subspaces:
        raise ValueError(
            "observation_space holds only images, expected at least one vector of sensor values. "
            "Use SB3's CnnPolicy (or MultiInputPolicy for a Dict) without this extractor."
        )
    return vector_subspaces


def get_space_conversion_hint(space: spaces.Space) -> str:
    """Return the instruction for converting a space that SB3 does not support."""
    if _is_numeric(space):
        return "Flatten it with gymnasium.wrappers.FlattenObservation."
    return (
        "It contains text or variable-size values. Select the numeric subspaces with "
        "gymnasium.wrappers.FilterObservation, and flatten any that are nested."
    )


def _is_numeric(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(_is_numeric, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, _FLAT_SPACES)


def get_flat_sizes(subspaces: Subspaces) -> list[int]:
    """Return the channel count of each subspace. Discrete subspaces are one-hot, as in SB3."""
    return [int(get_flattened_obs_dim(subspace)) for subspace in subspaces.values()]


def get_declared_bounds(subspaces: Subspaces) -> np.ndarray:
    """Return ``(low, high)`` by channel."""
    bounds = [
        np.stack([subspace.low.ravel(), subspace.high.ravel()])
        if isinstance(subspace, spaces.Box)
        else np.repeat([[0], [1]], get_flattened_obs_dim(subspace), axis=1)
        for subspace in subspaces.values()
    ]
    return np.concatenate(bounds, axis=1, dtype=np.float64)


def flatten_batch(observations: Any, subspaces: Subspaces) -> np.ndarray:
    """Convert a batch of observations to ``(rows, channels)``, in the extractor's channel order."""
    columns = []
    for key, subspace in subspaces.items():
        values: Any = np.asarray(observations if key is None else observations[key])
        if not isinstance(subspace, spaces.Box):
            values = preprocess_obs(th.as_tensor(values), subspace)
        columns.append(np.asarray(values).reshape(len(values), -1))
    return np.concatenate(columns, axis=1, dtype=np.float32)


def check_keys(values: Mapping[str, Any], subspaces: Subspaces, name: str) -> None:
    """Validate the keys of the argument ``name``, which maps Dict keys to values."""
    if None in subspaces:
        raise ValueError(f"{name} is a mapping, which needs a Dict observation space, got {subspaces[None]}.")
    if unknown_keys := values.keys() - subspaces.keys():
        raise ValueError(f"{name} has the unknown keys {sorted(unknown_keys)}, expected keys in {sorted(subspaces)}.")


def broadcast_to_channels(value: ArrayLike, shape: tuple[int, ...], name: str, minimum: float = 0) -> np.ndarray:
    """Validate the argument ``name``, which is a scalar or has one value per channel, and broadcast it to ``shape``."""
    try:
        values = np.asarray(value, dtype=np.float64)  # also parses "1e-2", which YAML loads as a string
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or one number for each channel, got {value!r}.") from None
    if not (np.isfinite(values) & (values >= minimum)).all():
        raise ValueError(f"{name} must be finite{' and not negative' if minimum == 0 else ''}, got {value!r}.")
    if values.shape not in ((), (1,), shape, (np.prod(shape),)):
        raise ValueError(
            f"{name} has shape {values.shape}, expected one number or one for each channel: shape {shape}."
        )
    return np.resize(values, shape)
