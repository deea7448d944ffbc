"""Changes of the simulated reward that account for what the data do not show."""

from collections.abc import Callable

import numpy as np

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.objective import Objective

RewardShaper = Callable[[np.ndarray, np.ndarray], np.ndarray]  # maps rewards and next readings to new rewards

_RANGE_MARGIN = 0.15  # in widths of the log's range
_RANGE_PENALTY = 5.0  # in standard deviations of the log's rewards, for each width beyond the margin
_MAX_EXTRAPOLATION = 0.95  # in widths of the range
_MAX_NOVELTY = 4.0  # in standard deviations of the readings
_DRIFT_PENALTY, _MAX_DRIFT_PENALTY = 0.1, 0.5  # in mean rewards; the first is for a channel at the edge of its range


def create_reward_shaper(dataset: PlantDataset, objective: Objective) -> RewardShaper:
    recorded_rewards = objective.evaluate_log(dataset)
    min_reward, mean_reward, reward_std = recorded_rewards.min(), recorded_rewards.mean(), recorded_rewards.std()
    center, is_constant = np.median(dataset.readings, axis=0), dataset.bounds[0] == dataset.bounds[1]
    is_angle = np.isin(np.arange(len(center)), dataset.angle_pairs)
    half_range = np.where(is_constant, np.inf, np.ptp(dataset.bounds, axis=0) / 2)

    def penalize_unknown_readings(rewards: np.ndarray, readings: np.ndarray) -> np.ndarray:
        excess = dataset.compute_range_excess(readings, _RANGE_MARGIN)
        rewards = rewards - _RANGE_PENALTY * reward_std * excess.sum(axis=1)
        is_outside = excess[:, dataset.window.measured_channels].any(axis=1) | objective.find_unsafe_rows(readings)
        return np.where(is_outside, np.minimum(rewards, min_reward), rewards)

    def reward_novelty(rewards: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """Every step so far had the same reward, so a goal can only be somewhere else."""
        novelty = np.sqrt(np.square((readings - center) / dataset.reading_scale).mean(axis=1))
        return rewards + novelty.clip(max=_MAX_NOVELTY)

    def limit_optimism(rewards: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """Far from the data a simulated reading is clipped, and a reward for moving on would never end."""
        is_far = dataset.compute_range_excess(readings, _MAX_EXTRAPOLATION)[:, ~is_angle].any(axis=1)
        return np.where(is_far, np.minimum(rewards, mean_reward), rewards)

    def penalize_drift(rewards: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """Survival is rewarded, and a slow drift can reach a limit that no episode has shown yet."""
        penalties = _DRIFT_PENALTY * np.square((readings - center) / half_range).sum(axis=1)
        return rewards - mean_reward * penalties.clip(max=_MAX_DRIFT_PENALTY)

    if dataset.has_controller:
        return penalize_unknown_readings
    if objective.termination_function is None and not np.ptp(recorded_rewards):
        return reward_novelty
    if objective.termination_function is not None and mean_reward > 0:
        return lambda rewards, readings: penalize_drift(limit_optimism(rewards, readings), readings)
    return limit_optimism
