"""Training of a stock SB3 algorithm in the surrogate: its schedules, its checkpoints and the choice of horizon."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_latent.surrogate.algorithms import NET_ARCH, AlgorithmSettings, compute_target_entropy
from sb3_latent.surrogate.cloning import clone_logged_actions, distill_model
from sb3_latent.surrogate.evaluation import evaluate_controller, evaluate_log, wrap_logged_controller, wrap_predictor
from sb3_latent.surrogate.mixed_buffer import MixedReplayBuffer
from sb3_latent.surrogate.schedules import FROM_LOG, TrainingSchedule
from sb3_latent.surrogate.task import PlantTask
from sb3_latent.surrogate.training_env import FeatureFunction, TrainingVecEnv

_SHORT_HORIZONS, _LONG_HORIZONS = (15, 30), (60, 300)  # in steps; the discount factor is 1 - 1 / horizon
_HORIZON_PER_TIME_CONSTANT = 1.5
_SELECTION_INDEX = 1  # the checkpoint at which the better horizon is selected
_CRITIC_WARMUP = 0.05  # until this fraction, the actor stays the clone, so that a random critic cannot destroy it
_EXPLORATION_STDS = (0.8, 0.03)  # initial and final, in stds of the logged actions
# Under a high move weight, the cost of the exploration noise would mask the rest of the reward. So the final noise and
# learning rate fall in proportion to a weight above the first value, by at most the second.
_MAX_NOISY_MOVE_WEIGHT, _MAX_NOISE_REDUCTION = 5.0, 7.0
# A reward that saturates lets a policy give up one loop for another. A cost that is linear in the errors prevents it.
_ERROR_WEIGHT, _ERROR_WEIGHT_END = 2.0, 0.7
_INITIAL_MOVE_WEIGHT, _MOVE_WEIGHT_RANGE, _MOVE_WEIGHT_FACTORS = 0.5, (0.2, 300.0), (0.25, 4.0)
_INITIAL_TRAVEL_COST = 0.06  # the least initial cost of the logged controller's travel
_TARGET_TRAVEL, _MAX_TRAVEL = 2.0, 2.6  # relative to the logged controller's
_MAX_GAIN_LOSS = 0.6  # low travel may cost this fraction of the gain over the logged controller


class Baseline(NamedTuple):
    """The logged controller's means per step, without its dither. ``travel`` is 0 if that is not known."""

    reward: float
    travel: float


class WarmStart(NamedTuple):
    """The result of an earlier round, with the cost of moves that its training ended with."""

    model: BaseAlgorithm
    move_weight: float


class Checkpoint(NamedTuple):
    """:param travel: Relative to the logged controller's."""

    reward: float
    travel: float
    parameters: dict[str, th.Tensor]


class PolicyTrainer(BaseCallback):
    """
    Trains one model on precomputed features, and is the callback that applies its schedules.

    :param horizon: The number of steps over which rewards are discounted.
    """

    def __init__(
        self,
        task: PlantTask,
        settings: AlgorithmSettings,
        schedule: TrainingSchedule,
        compute_features: FeatureFunction,
        horizon: float,
        step_count: int,
        baseline: Baseline,
        seed: int,
        progress_bar: tqdm,
    ) -> None:
        super().__init__()
        self.task, self.settings, self.horizon, self.step_count = task, settings, horizon, step_count
        self._progress_bar, self._is_continuous = progress_bar, isinstance(task.dataset.action_space, spaces.Box)
        self._baseline, self._schedule = baseline, schedule
        self.checkpoints: list[Checkpoint] = []
        kwargs, env_count = dict(settings.surrogate_kwargs, gamma=1 - 1 / horizon), settings.env_count
        if settings.is_on_policy:  # a longer horizon gets longer rollouts of fewer environments
            factor = 1 if horizon < _LONG_HORIZONS[0] else 2
            kwargs.update(n_steps=16 * factor, gae_lambda=float(np.clip(1 - 6 / horizon, 0.8, 0.96)))
            env_count //= factor * schedule.batch_divisor
            kwargs["batch_size"] //= schedule.batch_divisor
        elif self._is_continuous:
            kwargs["target_entropy"] = compute_target_entropy(task.dataset)
        self.env = TrainingVecEnv(task.create_surrogate(env_count, horizon, seed), compute_features, kwargs["gamma"])
        policy_kwargs = dict(net_arch=NET_ARCH, optimizer_kwargs=dict(eps=1e-5, fused=True))
        self.agent: Any = settings.get_class()(
            "MlpPolicy",
            self.env,
            settings.learning_rates[0],
            seed=seed,
            device="cpu",
            policy_kwargs=policy_kwargs,
            **kwargs,
        )
        if not settings.is_on_policy and not task.dataset.has_controller:
            self.agent.replay_buffer = MixedReplayBuffer(self.agent.replay_buffer, self.env, task, seed)
        relative_travel = baseline.travel / task.dataset.action_std.mean() or np.inf
        # A replay buffer would keep rewards of earlier weights, so only an on-policy algorithm's weight adapts.
        has_move_cost = self._is_continuous and task.dataset.has_controller
        self._adapts_move_weight = settings.is_on_policy and has_move_cost
        self.env.move_weight = _INITIAL_MOVE_WEIGHT * has_move_cost
        if self._adapts_move_weight:
            self.env.move_weight = max(_INITIAL_MOVE_WEIGHT, _INITIAL_TRAVEL_COST / relative_travel)
        self.agent.lr_schedule = lambda _: self._interpolate(*settings.learning_rates)
        if settings.is_on_policy and self._is_continuous:
            self.agent.policy.log_std.requires_grad_(False)  # it follows a schedule

    @property
    def progress(self) -> float:
        return min(1.0, self.agent.num_timesteps / max(self.step_count, 1))

    @property
    def _decay_progress(self) -> float:
        start, end = self._schedule.progress_range
        return start + (end - start) * self.progress

    def predict(self, observations: np.ndarray) -> np.ndarray:
        """Return the deterministic actions for the plant's observations, in the plant's units."""
        actions, _ = self.agent.predict(self.env.compute_features(observations), deterministic=True)
        return self.env.to_plant_actions(actions)

    def train_until(self, progress: float) -> None:
        """Train, record a checkpoint, and adapt the cost of moves to the deterministic policy's travel."""
        if (step_count := int(progress * self.step_count) - self.agent.num_timesteps) > 0:
            self.agent.learn(step_count, self, log_interval=None, reset_num_timesteps=False)
        controller = wrap_predictor(self.predict, self.task.observation_space)
        performance = evaluate_controller(self.task.training_plant, self.task.objective, controller)
        travel = performance.travel.mean() / self._baseline.travel if self._baseline.travel else _TARGET_TRAVEL
        self.checkpoints.append(
            Checkpoint(performance.rewards.mean(), travel, deepcopy(self.agent.policy.state_dict()))
        )
        if self._adapts_move_weight:
            factor = (travel / _TARGET_TRAVEL) ** 2 if self._retains_gain(self.checkpoints[-1]) else 0
            weight = self.env.move_weight * np.clip(factor, *_MOVE_WEIGHT_FACTORS)
            self.env.move_weight = float(np.clip(weight, *_MOVE_WEIGHT_RANGE))

    def _retains_gain(self, checkpoint: Checkpoint) -> bool:
        """Return whether ``checkpoint`` has a sufficient part of the best one's gain over the logged controller."""
        if self._schedule.requires_initial_reward and checkpoint.reward < self.checkpoints[0].reward:
            return False
        best_reward = max(candidate.reward for candidate in self.checkpoints)
        return checkpoint.reward >= best_reward - _MAX_GAIN_LOSS * abs(best_reward - self._baseline.reward)

    def restore_best_checkpoint(self) -> None:
        """Among the checkpoints that retain a gain, select acceptable or else low travel first, and then reward."""
        best_checkpoint = max(
            self.checkpoints,
            key=lambda candidate: (
                self._retains_gain(candidate),
                -max(candidate.travel, _MAX_TRAVEL),
                candidate.reward,
            ),
        )
        self.agent.policy.load_state_dict(best_checkpoint.parameters)

    def _interpolate(self, initial: float, final: float) -> float:
        """Return the present value of an exponential schedule."""
        final /= np.clip(self.env.move_weight / _MAX_NOISY_MOVE_WEIGHT, 1, _MAX_NOISE_REDUCTION)
        return float(initial * (final / initial) ** self._decay_progress)

    def _on_rollout_start(self) -> None:
        policy = self.agent.policy
        self.env.error_weight = _ERROR_WEIGHT * max(0, 1 - self._decay_progress / _ERROR_WEIGHT_END)
        if self.settings.is_on_policy:
            for module in (policy.mlp_extractor.policy_net, policy.action_net):
                module.requires_grad_(self.progress >= _CRITIC_WARMUP)
            if self._is_continuous:
                policy.log_std.data[:] = np.log(self._interpolate(*_EXPLORATION_STDS))

    def _on_step(self) -> bool:
        self._progress_bar.update(min(self.env.num_envs, self._progress_bar.total - self._progress_bar.n))
        return True


def train_policy(
    task: PlantTask,
    settings: AlgorithmSettings,
    compute_features: FeatureFunction,
    step_count: int,
    seed: int,
    progress_bar: bool,
    schedule: TrainingSchedule = FROM_LOG,
    warm_start: WarmStart | None = None,
) -> PolicyTrainer:
    """
    Return the trainer, with the parameters of its best checkpoint.

    Feedback often makes a slow plant fast, and then a short horizon learns better. So a slow plant starts with both.

    :param warm_start: If None, an on-policy agent starts as a clone of any logged controller.
    """
    horizon = _HORIZON_PER_TIME_CONSTANT * task.time_constant
    horizons = [float(np.clip(horizon, *_SHORT_HORIZONS))]
    horizons += [min(horizon, _LONG_HORIZONS[1])] if horizon >= _LONG_HORIZONS[0] else []
    if warm_start is not None:
        horizons = [1 / (1 - vars(warm_start.model)["gamma"])]
    elif schedule.horizon is not None:
        horizons = [schedule.horizon]
    baseline = _evaluate_baseline(task)
    total = round(step_count * (1 + FROM_LOG.checkpoints[_SELECTION_INDEX] * (len(horizons) - 1)))
    with tqdm(desc="Training in the surrogate", total=total, unit_scale=True, disable=not progress_bar) as bar:
        trainers = [
            PolicyTrainer(
                task, settings, schedule, compute_features, candidate_horizon, step_count, baseline, seed, bar
            )
            for candidate_horizon in horizons
        ]
        for trainer in trainers:
            if warm_start is not None:
                distill_model(trainer.agent.policy, trainer.env, task, warm_start.model, seed)
                trainer.env.move_weight = warm_start.move_weight
            elif settings.is_on_policy and task.dataset.has_controller:
                clone_logged_actions(trainer.agent.policy, trainer.env, task, seed)
        for index, progress in enumerate(schedule.checkpoints):
            for trainer in trainers:
                trainer.train_until(progress)
            if index == _SELECTION_INDEX:
                trainers = [max(trainers, key=lambda trainer: trainer.checkpoints[-1].reward)]
    trainers[0].restore_best_checkpoint()
    return trainers[0]


def _evaluate_baseline(task: PlantTask) -> Baseline:
    recorded = evaluate_log(task.dataset, task.objective)
    if task.logged_controller is None:
        return Baseline(recorded.rewards.mean(), 0)
    simulated = evaluate_controller(task.training_plant, task.objective, wrap_logged_controller(task.logged_controller))
    return Baseline(
        max(simulated.rewards.mean(), recorded.rewards.mean()), min(simulated.travel.mean(), recorded.travel.mean())
    )
