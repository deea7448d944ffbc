"""The authority that a policy earns, episode by episode, against the fallback's controller."""

from dataclasses import replace

import numpy as np

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.evaluation import evaluate_controller, wrap_logged_controller
from sb3_latent.surrogate.rounds.journal import Episode
from sb3_latent.surrogate.simulator import PlantModel
from sb3_latent.surrogate.task import PlantTask

_INITIAL_AUTHORITY, _MIN_AUTHORITY = 0.1, 0.025
_MAX_FALLBACK_FRACTION = 0.25  # of an episode's steps. A fast but safe transient also triggers the fallback.


def compute_authority(episodes: list[Episode]) -> float:
    """Double the authority after each episode that was as good as the controller's, and halve it after any other."""
    authority = _INITIAL_AUTHORITY
    for episode in episodes:
        if episode.is_acceptable is not None:
            authority = min(1, 2 * authority) if episode.is_acceptable else max(_MIN_AUTHORITY, authority / 2)
    return authority


def assess_episode(task: PlantTask, episode: Episode) -> bool:
    """Return whether ``episode`` was safe, and its reward at least that which the controller would have had."""
    is_unsafe = episode.is_terminated or task.objective.find_unsafe_rows(np.array(episode.readings[1:])).any()
    if is_unsafe or episode.fallback_step_count > _MAX_FALLBACK_FRACTION * len(episode.rewards):
        return False
    dataset = PlantDataset.from_transitions(episode.to_transitions(), task.dataset.window, task.dataset.action_space)
    return bool(task.objective.evaluate_log(dataset).mean() >= _estimate_controller_reward(task, dataset))


def _estimate_controller_reward(task: PlantTask, episode_dataset: PlantDataset) -> float:
    """Simulate the fitted PID under the episode's setpoints and disturbances, or else use the recorded mean."""
    dataset, controller = task.dataset, task.logged_controller
    if controller is None:
        return float(task.objective.evaluate_log(dataset)[: dataset.baseline_step_count].mean())
    first_steps = np.flatnonzero(dataset.step_ages[: dataset.baseline_step_count] == 0)
    create_controller = wrap_logged_controller(
        controller, np.median(controller.estimate_integrals(first_steps), axis=0)
    )
    plant = PlantModel.from_dynamics(task.test_plant.dynamics, episode_dataset)
    plant = replace(plant, clip_bounds=task.plant.clip_bounds)
    return float(evaluate_controller(plant, task.objective, create_controller, len(episode_dataset)).rewards.mean())
