"""An upper bound on the measurement noise, for channels whose filter's model error exceeds their noise."""

import numpy as np

from sb3_latent.pretraining.observer.window_dataset import WindowDataset

_MAX_LAGS = 12
_MIN_WINDOWS_PER_REGRESSOR = 5


def compute_max_noise_std(windows: WindowDataset) -> np.ndarray:
    """Return the residual std of each next reading in a dense linear regression. No forecast is below the noise."""
    layout, window_count = windows.layout, len(windows.rows)
    lag_count = min(_MAX_LAGS, window_count // (_MIN_WINDOWS_PER_REGRESSOR * layout.row_width))
    if lag_count == 0:
        return np.full(layout.readings, np.inf)
    next_readings, next_actions = np.split(windows.future_rows[:, 0, :-1], [layout.readings], axis=1)
    design = np.c_[windows.rows[:, -lag_count:].reshape(window_count, -1), next_actions]
    design = np.c_[(design - design.mean(axis=0)) / (design.std(axis=0) + 1e-12), np.ones(window_count)]
    coefficients, _, rank, _ = np.linalg.lstsq(design, next_readings, rcond=None)
    return np.sqrt(np.square(next_readings - design @ coefficients).sum(axis=0) / (window_count - rank))
