"""A reward function that is fitted to the plant's steps."""

import numpy as np
import torch as th

from sb3_latent.surrogate.angles import compute_angles
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.ensemble import MEMBER_COUNT, fit_ensemble, predict_targets, select_members
from sb3_latent.surrogate.objective import StepFunction
from sb3_latent.surrogate.rounds.cost_terms import select_cost_terms
from sb3_latent.window import encode_actions

_MEMBER_COUNT = 2
_MARGIN = 0.5  # a prediction is clipped at this many widths beyond the recorded range


def fit_reward(
    dataset: PlantDataset,
    steps: np.ndarray,
    rewards: np.ndarray,
    is_terminal: np.ndarray,
    termination_function: StepFunction | None,
    seed: int,
) -> StepFunction:
    """A terminal step's reward often has a bonus or a penalty, so it is that of the nearest recorded terminal step."""
    rows, is_fitted = dataset.step_rows[steps], ~is_terminal | is_terminal.all()
    predict_rewards = _fit_regression(dataset, rows[is_fitted], rewards[is_fitted], seed)
    terminal_readings, terminal_rewards = dataset.readings[rows + 1][is_terminal], rewards[is_terminal]

    def compute_rewards(readings: np.ndarray, actions: np.ndarray, next_readings: np.ndarray) -> np.ndarray:
        predictions = predict_rewards(readings, actions, next_readings)
        if termination_function is not None and len(terminal_rewards):
            indices = np.flatnonzero(termination_function(readings, actions, next_readings))
            differences = (next_readings[indices, None] - terminal_readings) / dataset.reading_scale
            predictions[indices] = terminal_rewards[np.square(differences).sum(axis=2).argmin(axis=1)]
        return predictions

    return compute_rewards


def _fit_regression(dataset: PlantDataset, rows: np.ndarray, rewards: np.ndarray, seed: int) -> StepFunction:
    """Regress ``rewards`` on the next reading, the action and the cost terms that explain them."""
    # Either channel of a pair may be the cosine.
    angle_pairs = [pair for first, second in dataset.angle_pairs for pair in ((first, second), (second, first))]
    channel_count = dataset.window.readings
    state_size = channel_count + len(angle_pairs)

    def compute_variables(readings: np.ndarray, actions: np.ndarray, next_readings: np.ndarray) -> np.ndarray:
        blocks = []
        for values in (next_readings, readings):
            blocks += [values, *(compute_angles(values, pair) for pair in angle_pairs)]
        return np.column_stack([*blocks, encode_actions(actions, dataset.action_space)])

    def compute_regressors(variables: np.ndarray) -> th.Tensor:
        blocks = variables[:, :channel_count], variables[:, 2 * state_size :]
        return th.from_numpy(np.column_stack([*blocks, *(term.compute_values(variables) for term in terms)])).float()

    recorded_variables = compute_variables(dataset.readings[rows], dataset.actions[rows], dataset.readings[rows + 1])
    terms = select_cost_terms(recorded_variables, state_size, rewards)
    regressors, targets = compute_regressors(recorded_variables), th.from_numpy(rewards[:, None]).float()
    folds = np.arange(len(rows)) * MEMBER_COUNT // len(rows)
    weights = fit_ensemble(regressors, targets, folds, th.ones(regressors.shape[1]), seed, use_gaussian_processes=True)
    weights, margin = select_members(weights, slice(_MEMBER_COUNT)), _MARGIN * np.ptp(rewards)
    bounds = rewards.min() - margin, rewards.max() + margin

    def predict_rewards(readings: np.ndarray, actions: np.ndarray, next_readings: np.ndarray) -> np.ndarray:
        inputs = compute_regressors(compute_variables(readings, actions, next_readings)).expand(_MEMBER_COUNT, -1, -1)
        return predict_targets(weights, inputs).mean(dim=0)[:, 0].numpy().clip(*bounds)

    return predict_rewards
