"""The validated inputs of policy training: a fitted model of the plant, the objective and the logged controller."""

from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_latent.data.transitions import Transitions
from sb3_latent.pretraining.observer.action_timing import check_action_timing
from sb3_latent.pretraining.observer.excitation import UninformativeLogError, check_excitation
from sb3_latent.pretraining.observer.window_dataset import build_window_dataset
from sb3_latent.sensors.fallback import find_fallback
from sb3_latent.surrogate import model_validation
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.dynamics_trainer import fit_dynamics
from sb3_latent.surrogate.logged_controller import LoggedController, identify_controller
from sb3_latent.surrogate.objective import Objective, StepFunction
from sb3_latent.surrogate.simulator import PlantModel
from sb3_latent.surrogate.surrogate_env import SurrogateVecEnv
from sb3_latent.window import HistoryBox, Window, get_encoded_action_size

MIN_STEP_COUNT = 200

_TRAINING_MEMBER_COUNT = 5  # the other members only judge the result
_WINDOW_LENGTH = 2  # of the dynamics model of a plant without a history
_EPISODE_LENGTH_PER_HORIZON, _MIN_EPISODE_LENGTH = 3, 40


@dataclass(frozen=True)
class PlantTask:
    """:param step_responses: The result of ``compute_step_responses``."""

    observation_space: spaces.Space
    plant: PlantModel
    objective: Objective
    logged_controller: LoggedController | None
    prediction_check: model_validation.PredictionCheck
    step_responses: np.ndarray

    @property
    def time_constant(self) -> float:
        """The plant's typical rise time, in steps."""
        return model_validation.estimate_time_constant(self.dataset, self.step_responses)

    @property
    def dataset(self) -> PlantDataset:
        return self.plant.dataset

    @property
    def training_plant(self) -> PlantModel:
        return self.plant.select_members(slice(_TRAINING_MEMBER_COUNT))

    @property
    def test_plant(self) -> PlantModel:
        return self.plant.select_members(slice(_TRAINING_MEMBER_COUNT, None))

    def create_surrogate(self, env_count: int, horizon: float, seed: int) -> SurrogateVecEnv:
        """:param env_count: Rounded down to a multiple of the number of training members, if it exceeds that."""
        length = max(_MIN_EPISODE_LENGTH, int(_EPISODE_LENGTH_PER_HORIZON * horizon))
        plant = self.training_plant.select_members(slice(env_count))
        envs_per_member = env_count // plant.dynamics.member_count
        return SurrogateVecEnv(plant, self.objective, self.observation_space, envs_per_member, length, seed)

    def get_logged_observations(self, steps: np.ndarray) -> np.ndarray:
        return self.to_observations(self.dataset.get_histories(steps))

    def to_observations(self, histories: np.ndarray) -> np.ndarray:
        if not isinstance(self.observation_space, HistoryBox):
            histories = histories[:, -1, : self.dataset.window.readings]
        return histories.reshape(len(histories), *(self.observation_space.shape or ()))


def get_model_window(env: gym.Env) -> Window:
    """Return the history that the dynamics model reads."""
    if isinstance(space := env.observation_space, HistoryBox):
        return space.window
    return Window(_WINDOW_LENGTH, spaces.flatdim(space), get_encoded_action_size(env.action_space))


def fit_task(env: gym.Env, dataset: PlantDataset, objective: Objective, seed: int) -> PlantTask:
    """Fit the model, with the ``safe_bounds`` and the ``max_move`` of any fallback in ``env``."""
    fit = fit_dynamics(dataset, seed, not dataset.has_controller and not isinstance(env.observation_space, HistoryBox))
    plant = PlantModel.from_dynamics(fit.model, dataset)
    if (fallback := find_fallback(env)) is not None:
        objective = replace(objective, safe_bounds=fallback.safe_bounds)
        if fallback.relative_max_move is not None:
            plant = replace(plant, max_move=2 * fallback.relative_max_move.ravel())
    prediction_check = model_validation.simulate_held_out_steps(plant, fit.held_out_member)
    step_responses = model_validation.compute_step_responses(plant)
    return PlantTask(
        env.observation_space, plant, objective, identify_controller(dataset), prediction_check, step_responses
    )


def create_task(
    env: gym.Env,
    transitions: Transitions,
    reward_function: StepFunction | None,
    termination_function: StepFunction | None,
    seed: int,
) -> PlantTask:
    """Fit the model to a log. Raise ``ValueError`` if the log or the functions are not usable."""
    dataset = PlantDataset.from_transitions(transitions, get_model_window(env), env.action_space)
    if len(dataset) < MIN_STEP_COUNT:
        raise UninformativeLogError(
            f"transitions must contain at least {MIN_STEP_COUNT} steps that have a next row in their episode, got "
            f"{len(dataset)}. Record a longer log: about 3,000 rows are usually enough."
        )
    objective = Objective.create(dataset, reward_function, termination_function)
    objective.evaluate_log(dataset)  # validates the user's functions
    windows = build_window_dataset(transitions, dataset.window, env.action_space, seed)
    check_action_timing(windows, transitions)
    check_excitation(windows)

    task = fit_task(env, dataset, objective, seed)
    model_validation.check_prediction_errors(dataset, task.prediction_check)
    model_validation.check_action_effects(dataset, task.step_responses)
    return task
