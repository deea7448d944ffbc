"""The settings of each supported algorithm, for training in the surrogate and for further training on the plant."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_latent.env_registry import check_name
from sb3_latent.surrogate.dataset import PlantDataset

NET_ARCH = [64, 64]
EXPLORATION_STD = 0.1  # of the returned model, in stds of the logged actions


@dataclass(frozen=True)
class AlgorithmSettings:
    """
    :param step_count: The default number of surrogate steps.
    :param learning_rates: The initial and the final one in the surrogate. The decay is exponential.
    :param plant_kwargs: The arguments of the returned model. It takes no random action and changes slowly.
    :param action_spaces: The supported types of action space. If empty, all are.
    """

    class_path: str
    is_on_policy: bool
    step_count: int
    env_count: int
    learning_rates: tuple[float, float]
    surrogate_kwargs: dict[str, Any] = field(default_factory=dict)
    plant_kwargs: dict[str, Any] = field(default_factory=dict)
    action_spaces: tuple[type, ...] = ()

    def get_class(self) -> Any:
        module_name, class_name = self.class_path.split(".")
        return getattr(import_module(module_name), class_name)


_OFF_POLICY = dict(buffer_size=100_000, learning_starts=3_000, batch_size=256, train_freq=1, gradient_steps=1)
_OFF_POLICY_PLANT = dict(learning_rate=5e-5, buffer_size=100_000, learning_starts=0, train_freq=256, gradient_steps=64)


def _create_actor_critic_settings(class_path: str) -> AlgorithmSettings:
    kwargs = dict(_OFF_POLICY, tau=0.02, ent_coef="auto_0.1")
    return AlgorithmSettings(class_path, False, 200_000, 30, (2e-3, 2e-4), kwargs, _OFF_POLICY_PLANT, (spaces.Box,))


def _create_q_learning_settings(class_path: str) -> AlgorithmSettings:
    kwargs = dict(
        _OFF_POLICY, n_steps=3, target_update_interval=1_500, exploration_fraction=1, exploration_initial_eps=0.2
    )
    plant_kwargs = dict(_OFF_POLICY_PLANT, exploration_initial_eps=0.01, exploration_final_eps=0.01)
    return AlgorithmSettings(class_path, False, 300_000, 30, (1e-3, 1e-4), kwargs, plant_kwargs, (spaces.Discrete,))


ALGORITHMS = {
    "ppo": AlgorithmSettings(
        "stable_baselines3.PPO", True, 800_000, 240, (2e-3, 1e-4), dict(batch_size=960, n_epochs=4),
        dict(learning_rate=1e-5, n_steps=512, batch_size=128, target_kl=0.01),
    ),
    "sac": _create_actor_critic_settings("stable_baselines3.SAC"),
    "tqc": _create_actor_critic_settings("sb3_contrib.TQC"),
    "dqn": _create_q_learning_settings("stable_baselines3.DQN"),
    "qrdqn": _create_q_learning_settings("sb3_contrib.QRDQN"),
}  # fmt: skip


def compute_target_entropy(dataset: PlantDataset) -> float:
    """Return the entropy of a Gaussian with the std ``EXPLORATION_STD``. SAC's default suits the whole action range."""
    return float(np.log(np.sqrt(2 * np.pi * np.e) * EXPLORATION_STD * dataset.action_std).sum())


def get_algorithm_settings(algo: str, action_space: spaces.Space) -> AlgorithmSettings:
    check_name("algo for pretrain_policy", algo, ALGORITHMS)
    settings = ALGORITHMS[algo]
    if settings.action_spaces and not isinstance(action_space, settings.action_spaces):
        raise ValueError(
            f"algo={algo!r} needs a {settings.action_spaces[0].__name__} action space, got {action_space}. "
            "Use algo='ppo', which supports every action space."
        )
    return settings
