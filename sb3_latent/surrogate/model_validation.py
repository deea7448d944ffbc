"""Open-loop checks of a dynamics model: multi-step simulation on held-out data, and the response to each action."""

from dataclasses import dataclass

import numpy as np

from sb3_latent.pretraining.observer.excitation import UninformativeLogError
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.simulator import PlantModel, Simulator

PREDICTION_HORIZONS = (2, 5, 10, 20)

_STARTS_PER_MEMBER = 128
_MAX_RELATIVE_ERROR = 0.95
_RESPONSE_LENGTH, _RESPONSE_START_COUNT = 300, 4
_STEP_SIZE = 0.1  # in stds of the logged action. A small step stays within the log's range.
_MIN_RELATIVE_EFFECT = 0.05  # the response to a step of one std of the action, in stds of the channel


@dataclass(frozen=True)
class PredictionCheck:
    """
    Simulations with the recorded actions and no innovations, each by the member that was not fitted to its steps.

    :param relative_errors: Shape ``(horizons, channels)``: the mean absolute error at each of ``PREDICTION_HORIZONS``
        over that of holding the last reading. NaN if no episode is that long, or if the channel is constant.
    :param start_steps: The first step of each simulation.
    :param trajectories: Shape ``(simulations, max horizon, channels)``. NaN after the end of the held-out steps.
    """

    relative_errors: np.ndarray
    start_steps: np.ndarray
    trajectories: np.ndarray

    @property
    def mean_error(self) -> float:
        """The mean of each channel's lowest relative error. Noise raises the early ones, and instability the late."""
        errors = np.fmin.reduce(self.relative_errors).clip(max=1)
        return float(np.nanmean(errors)) if np.isfinite(errors).any() else 1.0


def simulate_held_out_steps(plant: PlantModel, held_out_member: np.ndarray) -> PredictionCheck:
    dataset, max_horizon = plant.dataset, PREDICTION_HORIZONS[-1]
    member_steps = [np.flatnonzero(held_out_member == member) for member in range(plant.dynamics.member_count)]
    start_steps = np.concatenate(
        [steps[np.linspace(0, len(steps) - 1, _STARTS_PER_MEMBER).astype(int)] for steps in member_steps]
    )
    simulator = Simulator(plant, start_steps)
    simulator.innovation_scales[:] = 0
    steps = np.minimum(start_steps[:, None] + np.arange(max_horizon), len(dataset) - 1)
    rows = dataset.step_rows[steps]
    trajectories = np.stack([simulator.step(dataset.encoded_actions[column]) for column in rows.T], axis=1)
    is_valid = (rows == rows[:, :1] + np.arange(max_horizon)) & (held_out_member[steps] == simulator.members[:, None])
    recorded = dataset.readings[rows + 1]
    errors, hold_errors = (
        (np.abs(predictions - recorded) * is_valid[..., None]).sum(axis=0)[np.array(PREDICTION_HORIZONS) - 1]
        for predictions in (trajectories, dataset.readings[rows[:, :1]])
    )
    relative_errors = errors / np.where(hold_errors > 0, hold_errors, np.nan)
    return PredictionCheck(relative_errors, start_steps, np.where(is_valid[..., None], trajectories, np.nan))


def check_prediction_errors(dataset: PlantDataset, check: PredictionCheck) -> None:
    """Raise ``ValueError`` unless the model beats holding the last reading on each measured channel, or on any."""
    best_errors = np.nan_to_num(check.relative_errors, nan=np.inf).min(axis=0)
    for channel in dataset.window.measured_channels or [int(best_errors.argmin())]:
        if best_errors[channel] > _MAX_RELATIVE_ERROR:
            raise UninformativeLogError(
                f"The fitted model predicts {dataset.channel_names[channel]} no better than holding the last reading: "
                f"on held-out steps, its lowest relative error over {PREDICTION_HORIZONS} steps is "
                f"{best_errors[channel]:.2f}, expected at most {_MAX_RELATIVE_ERROR}. Record a larger dither, add the "
                "measured disturbances as channels, or use a sampling period in which the plant visibly responds."
            )


def compute_step_responses(plant: PlantModel) -> np.ndarray:
    """
    Return the median change of each channel after a step in each encoded action value, from states along the log.

    The shape is ``(steps, actions, channels)``. Actions and channels are in units of their std in the log.
    """
    dataset, action_count = plant.dataset, plant.dataset.window.actions
    start_steps = np.linspace(0, len(dataset), _RESPONSE_START_COUNT + 2)[1:-1].astype(int)
    shape = plant.dynamics.member_count, _RESPONSE_START_COUNT, action_count + 1
    simulator = Simulator(plant, np.broadcast_to(start_steps[:, None], shape).ravel())
    offsets = np.tile(_STEP_SIZE * dataset.action_std * np.eye(action_count + 1, action_count, -1), (*shape[:2], 1, 1))
    responses = []
    for _ in range(_RESPONSE_LENGTH):
        actions = dataset.encoded_actions[dataset.step_rows[simulator.steps]] + offsets.reshape(-1, action_count)
        readings = simulator.step(actions).reshape(-1, action_count + 1, dataset.window.readings)
        responses.append(np.median(readings[:, 1:] - readings[:, :1], axis=0))
    std = dataset.readings.std(axis=0)
    return np.array(responses) / _STEP_SIZE / np.where(std > 0, std, np.inf)


def check_action_effects(dataset: PlantDataset, responses: np.ndarray) -> None:
    """Raise ``ValueError`` unless the actions affect each measured channel, or any channel."""
    effects = np.abs(responses).max(axis=(0, 1))
    for channel in dataset.window.measured_channels or [int(effects.argmax())]:
        if effects[channel] < _MIN_RELATIVE_EFFECT:
            raise UninformativeLogError(
                f"The log shows no effect of the actions on {dataset.channel_names[channel]}: a step of one standard "
                f"deviation in an action moves it by {effects[channel]:.1%} of its own, expected at least "
                f"{_MIN_RELATIVE_EFFECT:.0%}. Check the columns of the actions and of the measured channels, or record "
                "again with a larger dither that is held for several steps."
            )


def estimate_time_constant(dataset: PlantDataset, responses: np.ndarray) -> float:
    """Return the median number of steps until a step response reaches 63% of its peak, without negligible responses."""
    magnitudes = np.abs(responses[..., dataset.window.measured_channels or slice(None)])
    peaks = magnitudes.max(axis=0)
    rise_times = (magnitudes >= 0.63 * peaks).argmax(axis=0) + 1
    return float(np.median(rise_times[peaks >= 0.1 * peaks.max()]))
