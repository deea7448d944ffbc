"""
The observer's estimates as linear maps of its input vector.

The input vector is the flattened window, the change of each angle between consecutive rows, and a constant 1. A map is
a vector with one weight for each input, and several maps are the columns of a matrix. Channel indices cover the
readings first and then the angles.
"""

import numpy as np
import torch as th

from sb3_latent.networks import compute_angle_deltas
from sb3_latent.pretraining.observer.kalman_filter import KalmanFilter
from sb3_latent.window import Window

_ACTION_LAGS = 4
_REGRESSOR_PENALTY = 20.0
# Random actions are not confounded. Readings are: they are correlated differently under random actions and under a
# trained policy. So a reading is selected as a regressor only if it explains about this fraction of the variance.
_MIN_READING_VARIANCE_FRACTION = 0.08

AnglePair = tuple[int, int]  # the channel indices of an angle's cosine and sine


def find_angle_pairs(readings: np.ndarray) -> list[AnglePair]:
    """Return disjoint pairs of channels that lie on the unit circle. With noise, adjacent channels are preferred."""
    candidates = np.flatnonzero((np.abs(readings).max(axis=0) < 1.6) & (readings.std(axis=0) > 0))
    scored_pairs = []
    for first in candidates:
        for second in candidates[candidates > first]:
            radius = np.hypot(readings[:, first], readings[:, second])
            is_rotating = np.hypot(*readings[:, [first, second]].std(axis=0)) > 1.5 * radius.std()
            if abs(radius.mean() - 1) < 0.05 and radius.std() < 0.15 and is_rotating:
                score = radius.std() + 0.05 * (second - first) * (radius.std() > 1e-4)
                scored_pairs.append((score, (int(first), int(second))))
    angle_pairs: list[AnglePair] = []
    for _, pair in sorted(scored_pairs):
        if not set(pair) & {channel for selected_pair in angle_pairs for channel in selected_pair}:
            angle_pairs.append(pair)
    return angle_pairs


class LinearMapBuilder:
    """
    Builds linear maps for one window layout.

    :param center: The value that is subtracted from each reading where it is an exogenous input of a filter.
    """

    def __init__(self, layout: Window, angle_pairs: list[AnglePair], center: np.ndarray) -> None:
        self.layout, self.angle_pairs, self.center = layout, angle_pairs, center
        angle_count = len(angle_pairs)
        self.channel_count = layout.readings + angle_count
        self.exogenous_count = 1 + layout.readings + _ACTION_LAGS * layout.actions
        self.input_dim = layout.size + angle_count * (layout.length - 1) + 1
        self.angle_selector = th.from_numpy(np.eye(layout.row_width)[:, np.transpose(angle_pairs).ravel().astype(int)])
        # Indices into the input vector, by row and column
        self._window_indices = np.arange(layout.size).reshape(layout.length, -1)
        self._angle_delta_indices = np.arange(layout.size, self.input_dim - 1).reshape(layout.length - 1, angle_count)

    def build_regression_data(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        Return the input vectors, the time series of each channel, and the exogenous inputs that act after each row.

        :param rows: Shape ``(windows, rows, row_width)``: each window and at least one subsequent row.
        """
        window_count, length, reading_count = len(rows), self.layout.length, self.layout.readings
        angle_deltas = np.zeros((window_count, rows.shape[1] - 1, 0))
        if self.angle_pairs:
            angle_deltas = compute_angle_deltas(th.from_numpy(rows), self.angle_selector).numpy()
        angles = np.pad(angle_deltas.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        series = np.dstack([rows[..., :reading_count], angles - angles[:, [length - 1]]])
        flat_blocks = (block.reshape(window_count, -1) for block in (rows[:, :length], angle_deltas[:, : length - 1]))
        actions = np.pad(rows[..., reading_count:-1], ((0, 0), (_ACTION_LAGS, 0), (0, 0)))
        lagged_actions = (actions[:, _ACTION_LAGS + 1 - lag :][:, :length] for lag in range(_ACTION_LAGS))
        exogenous_inputs = np.dstack(
            [np.ones((window_count, length)), rows[:, :length, :reading_count] - self.center, *lagged_actions]
        )
        return np.column_stack([*flat_blocks, np.ones(window_count)]), series, exogenous_inputs

    def compute_regressor_penalties(self, window_count: int) -> np.ndarray:
        """Return the ``penalties`` argument of ``identify_filters``."""
        penalties = np.full((2, self.channel_count, self.exogenous_count), _REGRESSOR_PENALTY)
        channels = np.arange(self.layout.readings)
        penalties[..., 1 + channels] = max(_REGRESSOR_PENALTY, _MIN_READING_VARIANCE_FRACTION * window_count)
        penalties[..., 1 + np.array(self.layout.setpoint_channels, int)] = np.inf  # these act through the controller
        # At order 1, a channel's feedback on itself is indistinguishable from measurement noise.
        penalties[0, channels, 1 + channels] = np.inf
        return penalties

    def get_next_action_coefficients(self, kalman_filter: KalmanFilter) -> np.ndarray:
        """Return the effect of each component of the next action on the next reading."""
        return kalman_filter.coefficients.sum(axis=0)[1 + self.layout.readings :][: self.layout.actions]

    def build_filter_maps(
        self, channel: int, kalman_filter: KalmanFilter, span: int, with_load: bool = False
    ) -> list[np.ndarray]:
        """Return the maps from the last ``span`` rows to a channel's level, and to its next level at zero action."""
        maps, length, reading_count = [], self.layout.length, self.layout.readings
        for reading_weights, exogenous_weights in kalman_filter.compute_window_weights(span, with_load):
            linear_map = self._build_channel_map(channel, np.pad(reading_weights, (length - span, 0)))
            coupling_weights = exogenous_weights[:, 1 : 1 + reading_count]
            linear_map[-1] = exogenous_weights[:, 0].sum() - coupling_weights.sum(axis=0) @ self.center
            linear_map[self._window_indices[-span:, :reading_count]] += coupling_weights
            weights_by_lag = np.split(exogenous_weights[:, 1 + reading_count :], _ACTION_LAGS, axis=1)
            for lag, action_weights in enumerate(weights_by_lag):
                rows = np.arange(length - span, length) + 1 - lag
                in_window = (rows >= 0) & (rows < length)
                linear_map[self._window_indices[rows[in_window], reading_count:-1]] += action_weights[in_window]
            maps.append(linear_map)
        return maps

    def build_unbiased_level_map(self, channel: int, kalman_filter: KalmanFilter, span: int) -> np.ndarray:
        """Return the map to a channel's level that has no steady-state error under a constant load."""
        # Every lagged action that acts within the span must be in the window.
        span = max(1, min(span, self.layout.length + 2 - _ACTION_LAGS))
        return self.build_filter_maps(channel, kalman_filter, span, with_load=True)[0]

    def build_reading_map(self, channel: int) -> np.ndarray:
        """Return the map to a channel's latest reading."""
        return np.eye(1, self.input_dim, self._window_indices[-1, channel])[0]

    def build_ema_map(self, channel: int, smoothing_factor: float) -> np.ndarray:
        """Return the map to a channel's exponential moving average (EMA)."""
        return self._build_channel_map(channel, self._compute_ema_weights(smoothing_factor))

    def build_action_ema_maps(self, smoothing_factors: tuple[float, ...]) -> np.ndarray:
        """Return the maps to the EMA of each action component, for each smoothing factor."""
        maps = np.zeros((len(smoothing_factors), self.layout.actions, self.input_dim))
        for component, indices in enumerate(self._window_indices[:, self.layout.readings : -1].T):
            maps[:, component, indices] = [self._compute_ema_weights(factor) for factor in smoothing_factors]
        return maps.reshape(-1, self.input_dim).T

    def build_error_maps(self, smoothing_factor: float) -> np.ndarray:
        """Return the maps to the EMA of each tracking error."""
        maps = [
            self.build_ema_map(measured, smoothing_factor) - self.build_ema_map(setpoint, smoothing_factor)
            for measured, setpoint in self.layout.setpoints
        ]
        return np.reshape(maps, (-1, self.input_dim)).T

    def build_valid_rows_indicator(self, row_count: int) -> np.ndarray:
        """Return the map that is 1 if at least ``row_count`` rows of the window are not padding, and otherwise 0."""
        return np.eye(1, self.input_dim, self._window_indices[-row_count, -1])[0]

    def _build_channel_map(self, channel: int, weights: np.ndarray) -> np.ndarray:
        """Return the map to a weighted sum of a channel's values. An angle is relative to its latest value."""
        linear_map = np.zeros(self.input_dim)
        if channel < self.layout.readings:
            linear_map[self._window_indices[:, channel]] = weights
        else:
            linear_map[self._angle_delta_indices[:, channel - self.layout.readings]] = -weights.cumsum()[:-1]
        return linear_map

    def _compute_ema_weights(self, smoothing_factor: float) -> np.ndarray:
        weights = smoothing_factor * (1 - smoothing_factor) ** np.arange(self.layout.length)[::-1]
        weights[0] += 1 - weights.sum()
        return weights
