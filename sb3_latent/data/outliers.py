"""Detection of isolated outliers, such as the sentinel value of a failed reading."""

import numpy as np

_TAIL_FRACTION = 0.05  # the central range of a channel excludes this fraction of its values at each end
_MIN_RELATIVE_DISTANCE = 5  # in widths of the central range: 16 standard deviations of a normal distribution
_MAX_RUN_LENGTH = 3
_MAX_SAMPLED_VALUES = 2**21
_MIN_SAMPLED_ROWS = 200


def compute_inlier_bounds(rows: np.ndarray) -> np.ndarray:
    """
    Return the minimum and maximum of each channel without its isolated outliers, with shape ``(2, channels)``.

    An isolated outlier is one of a short run of values far from the channel's central range. A transient or a rare
    operating point lasts longer.

    :param rows: Shape ``(steps, channels)`` in chronological order.
    """
    bounds = np.stack([rows.min(axis=0), rows.max(axis=0)]).astype(float)
    sample_size = max(_MIN_SAMPLED_ROWS, _MAX_SAMPLED_VALUES // rows.shape[1])
    sample = rows if len(rows) <= sample_size else rows[np.random.default_rng(0).choice(len(rows), sample_size)]
    tail_count = min(int(_TAIL_FRACTION * len(sample)) + 1, (len(sample) - 1) // 2)
    low, high = np.sort(sample, axis=0)[[tail_count, -1 - tail_count]].astype(float)
    min_distances = _MIN_RELATIVE_DISTANCE * np.where(high > low, high - low, np.maximum(np.abs(low), 1))
    for channel in np.flatnonzero(np.maximum(low - bounds[0], bounds[1] - high) > min_distances):
        values, min_distance = rows[:, channel].astype(float), min_distances[channel]
        if np.minimum(np.abs(values), np.abs(values - 1)).max() <= 2 * (high - low)[channel]:
            continue  # a binary flag with noise, which is rarely set or rarely cleared
        from scipy.ndimage import binary_opening  # importing the extractor must not load SciPy

        is_distant = np.maximum(low[channel] - values, values - high[channel]) > min_distance
        in_long_run = binary_opening(is_distant, np.ones(_MAX_RUN_LENGTH + 1))
        inliers = values[~is_distant | in_long_run]
        bounds[:, channel] = inliers.min(), inliers.max()
    return bounds


def interpolate_outliers(rows: np.ndarray, indices: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return ``rows[indices]``, with each value outside ``bounds`` interpolated from the nearest rows inside them."""
    selected_rows = rows[indices].astype(float)
    is_outlier = (selected_rows < bounds[0]) | (selected_rows > bounds[1])
    for channel in np.unique(np.nonzero(is_outlier)[-1]):
        values, mask = rows[:, channel], is_outlier[..., channel]
        inlier_indices = np.flatnonzero((values >= bounds[0, channel]) & (values <= bounds[1, channel]))
        selected_rows[mask, channel] = np.interp(indices[mask], inlier_indices, values[inlier_indices])
    return selected_rows
