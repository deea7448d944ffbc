"""Initialization of an agent by imitation of the logged actions, or of the previous round's model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn.functional import mse_loss, smooth_l1_loss

from sb3_latent.surrogate.task import PlantTask
from sb3_latent.surrogate.training_env import TrainingVecEnv

BatchLoss = Callable[[np.ndarray], th.Tensor]  # of row indices

_GRADIENT_STEPS, _BATCH_SIZE, _LEARNING_RATE, _MAX_STEPS = 400, 256, 2e-3, 20_000
_TEACHER_STEP_COUNT = 8_000  # simulated by the previous model, since the recorded steps are too few to copy it from


def clone_logged_actions(policy: Any, env: TrainingVecEnv, task: PlantTask, seed: int) -> None:
    """Fit an on-policy agent's ``policy`` by maximum likelihood."""
    dataset, generator = task.dataset, np.random.default_rng(seed)
    steps = generator.permutation(len(dataset))[:_MAX_STEPS]
    features = th.from_numpy(env.compute_features(task.get_logged_observations(steps)))
    targets = _standardize_actions(env, dataset.actions[dataset.step_rows[steps]])
    _minimize(
        policy, lambda batch: _compute_action_loss(policy, features[batch], targets[batch]), len(steps), generator
    )


def distill_model(policy: Any, env: TrainingVecEnv, task: PlantTask, teacher: Any, seed: int) -> None:
    """Fit ``policy`` to the actions and values of ``teacher``. Their features differ, so weights cannot be copied."""
    generator = np.random.default_rng(seed)
    blocks: list[Any] = [
        task.get_logged_observations(generator.permutation(len(task.dataset))[:_MAX_STEPS]),
        env.venv.reset(),
    ]
    for _ in range(_TEACHER_STEP_COUNT // env.num_envs):
        blocks.append(env.venv.step(teacher.predict(blocks[-1])[0])[0])
    observations = np.concatenate(blocks)
    data = _DistillationData(
        env,
        th.from_numpy(observations),
        th.from_numpy(env.compute_features(observations)),
        teacher.predict(observations, deterministic=True)[0],
    )
    value_name = next((name for name in ("critic", "q_net", "quantile_net") if hasattr(policy, name)), None)
    if value_name is None:
        compute_loss = _create_on_policy_loss(policy, teacher.policy, data)
    elif value_name == "critic":
        compute_loss = _create_actor_critic_loss(policy, teacher.policy, data, generator)
    else:
        compute_loss = data.create_value_loss(getattr(policy, value_name), getattr(teacher.policy, value_name))
    _minimize(policy, compute_loss, len(observations), generator)
    if value_name is not None:
        getattr(policy, f"{value_name}_target").load_state_dict(getattr(policy, value_name).state_dict())


class _DistillationData(NamedTuple):
    """The teacher maps ``observations`` to ``actions``, and the student reads ``features``."""

    env: TrainingVecEnv
    observations: th.Tensor
    features: th.Tensor
    actions: np.ndarray

    def create_value_loss(self, student: Callable, teacher: Callable, *actions: th.Tensor) -> BatchLoss:
        """:param actions: The second argument of both functions, if they are critics."""

        def compute_values(function: Callable, rows: th.Tensor, batch: Any) -> th.Tensor:
            values = function(rows[batch], *(column[batch] for column in actions))
            return th.stack(values, dim=1) if isinstance(values, tuple) else values

        with th.no_grad():
            values = compute_values(teacher, self.observations, slice(None))
        targets = (values - self.env.value_offset) / self.env.value_scale
        return lambda batch: smooth_l1_loss(compute_values(student, self.features, batch), targets[batch], beta=0.1)


def _create_on_policy_loss(policy: Any, teacher: Any, data: _DistillationData) -> BatchLoss:
    compute_value_loss = data.create_value_loss(policy.predict_values, teacher.predict_values)
    features, targets = data.features, _standardize_actions(data.env, data.actions)
    return lambda batch: compute_value_loss(batch) + _compute_action_loss(policy, features[batch], targets[batch])


def _create_actor_critic_loss(
    policy: Any, teacher: Any, data: _DistillationData, generator: np.random.Generator
) -> BatchLoss:
    """The critics are copied on perturbed actions."""
    targets = th.from_numpy(teacher.scale_action(data.actions)).float().flatten(1)
    critic_actions = (targets + th.from_numpy(generator.normal(0, 0.3, targets.shape)).float()).clamp(-1, 1)
    compute_value_loss = data.create_value_loss(policy.critic, teacher.critic, critic_actions)
    return lambda batch: (
        compute_value_loss(batch) + mse_loss(policy.actor(data.features[batch], deterministic=True), targets[batch])
    )


def _standardize_actions(env: TrainingVecEnv, actions: np.ndarray) -> th.Tensor:
    if isinstance(env.action_space, spaces.Box):
        actions = ((actions - env.action_offset) / env.action_scale).reshape(len(actions), -1)
    return th.from_numpy(actions).float()


def _compute_action_loss(policy: Any, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
    distribution = policy.get_distribution(features)
    loss = -distribution.log_prob(actions).mean()
    if not isinstance(policy.action_space, spaces.Box):  # a deterministic clone would not explore
        loss -= distribution.entropy().mean()
    return loss


def _minimize(policy: Any, compute_loss: BatchLoss, row_count: int, generator: np.random.Generator) -> None:
    optimizer = th.optim.Adam(policy.parameters(), _LEARNING_RATE, fused=True)
    for batch in generator.integers(row_count, size=(_GRADIENT_STEPS, _BATCH_SIZE)):
        optimizer.zero_grad()
        compute_loss(batch).backward()
        optimizer.step()
