"""Resolution of the ``limits`` and ``noise_std`` arguments to one value for each channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sb3_latent.space_utils import Subspaces, broadcast_to_channels, check_keys, get_declared_bounds, get_flat_sizes

Limits = tuple[Any, Any] | Mapping[str, Any]
NoiseStd = ArrayLike | Mapping[str, ArrayLike]

_PLACEHOLDER_BOUND = 1e6  # a declared bound of at least this magnitude is treated as unknown


def resolve_bounds(subspaces: Subspaces, limits: Limits | None = None) -> np.ndarray:
    """Return ``(low, high)`` by channel: the declared bounds, overridden by ``limits``. Unknown ranges are NaN."""
    declared_bounds = get_declared_bounds(subspaces)
    if isinstance(limits, Mapping):
        check_keys(limits, subspaces, "limits")
        sizes = dict(zip(subspaces, get_flat_sizes(subspaces), strict=True))
        overrides = np.hstack([_parse_limits(limits.get(key), size, f"limits[{key!r}]") for key, size in sizes.items()])
    else:
        overrides = _parse_limits(limits, declared_bounds.shape[1], "limits")
    known_bounds = np.where(np.abs(declared_bounds) < _PLACEHOLDER_BOUND, declared_bounds, np.nan)
    low, high = bounds = np.where(np.isnan(overrides), known_bounds, overrides)
    if (low > high).any():
        channel = np.argmax(low > high)
        raise ValueError(
            f"limits must have low <= high, got low={low[channel]:g} and high={high[channel]:g} for channel {channel}."
        )
    return np.where(np.isfinite(bounds).all(axis=0) & (low < high), bounds, np.nan)


def _parse_limits(limits: Any, channel_count: int, parameter_name: str) -> np.ndarray:
    """Return shape ``(2, channel_count)``, with NaN wherever ``limits`` has None."""
    try:
        low, high = (
            np.broadcast_to(np.asarray(bound, np.float64).ravel(), channel_count)
            for bound in ((None, None) if limits is None else limits)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"{parameter_name} must be (low, high), each a scalar or {channel_count} values, got {limits!r}."
        ) from None
    return np.stack([low, high])


def resolve_noise_std(noise_std: NoiseStd, subspaces: Subspaces) -> np.ndarray:
    """Return the std of each channel's sensor noise. It is 0 for Dict keys that are missing from a mapping."""
    if not isinstance(noise_std, Mapping):
        return broadcast_to_channels(noise_std, (sum(get_flat_sizes(subspaces)),), "noise_std")
    check_keys(noise_std, subspaces, "noise_std")
    sizes = dict(zip(subspaces, get_flat_sizes(subspaces), strict=True))
    return np.hstack(
        [broadcast_to_channels(noise_std.get(key, 0), (size,), f"noise_std[{key!r}]") for key, size in sizes.items()]
    )
