"""Construction of the model that acts on the plant, from an agent that was trained on precomputed features."""

import re
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_latent.data.transitions import Transitions
from sb3_latent.encoder import Encoder
from sb3_latent.extractor import LatentAugmentedExtractor
from sb3_latent.features.base_extractor import BaseLatentExtractor, find_extractors
from sb3_latent.features.channel_scaling import ChannelScaling
from sb3_latent.pretraining.pretrain import pretrain_encoder
from sb3_latent.surrogate.algorithms import EXPLORATION_STD, NET_ARCH, AlgorithmSettings
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.policy_trainer import PolicyTrainer, WarmStart, train_policy
from sb3_latent.surrogate.schedules import FROM_LOG, TrainingSchedule
from sb3_latent.surrogate.task import PlantTask
from sb3_latent.surrogate.training_env import FeatureFunction

_SCALE_PER_STD, _LINEAR_LIMIT = 2.0, 2.0
_VALUE_LAYER = re.compile(rf"value_net|(q_net|quantile_net|critic).*\.{2 * len(NET_ARCH)}")


def _standardize_inputs(extractor: BaseLatentExtractor, dataset: PlantDataset) -> None:
    """Scale the channels that the agent receives by the log's statistics. A setpoint has those of its measurement."""
    window, center, std = (
        dataset.window,
        dataset.readings.mean(axis=0, dtype=float),
        dataset.readings.std(axis=0, dtype=float),
    )
    std = np.where(dataset.bounds[1] > dataset.bounds[0], std, np.maximum(np.abs(center), 1))
    for values in (center, std):
        values[window.setpoint_channels] = values[window.measured_channels]
    spec = extractor.spec
    if spec.encoder.window:
        center, std = np.r_[center, dataset.action_mean, 0], np.r_[std, dataset.action_std, 1]
    parameters = (np.resize(values, spec.visible_width) for values in (center, _SCALE_PER_STD * std, _LINEAR_LIMIT))
    scaling = ChannelScaling(*(tuple(values.tolist()) for values in parameters))
    extractor.apply_spec(replace(spec, scaling=scaling, needs_calibration=False))


def create_feature_function(
    observation_space: spaces.Space, encoder: Encoder, dataset: PlantDataset
) -> FeatureFunction:
    """Return the function that the extractor of ``build_model`` computes."""
    extractor = LatentAugmentedExtractor(observation_space, encoder)
    _standardize_inputs(extractor, dataset)
    return th.no_grad()(lambda observations: extractor(th.from_numpy(observations)).numpy())


def train_model(
    env: gym.Env,
    transitions: Transitions,
    task: PlantTask,
    settings: AlgorithmSettings,
    step_count: int,
    seed: int,
    progress_bar: bool,
    schedule: TrainingSchedule = FROM_LOG,
    warm_start: WarmStart | None = None,
) -> WarmStart:
    """Pretrain the encoder, train a policy on its features in the surrogate, and build the plant's model."""
    encoder = pretrain_encoder(env, transitions=transitions, seed=seed)
    compute_features = create_feature_function(env.observation_space, encoder, task.dataset)
    trainer = train_policy(task, settings, compute_features, step_count, seed, progress_bar, schedule, warm_start)
    return WarmStart(build_model(env, encoder, trainer, seed), trainer.env.move_weight)


def build_model(env: gym.Env, encoder: Encoder, trainer: PolicyTrainer, seed: int) -> BaseAlgorithm:
    """Return a model on ``env`` that acts as ``trainer.predict`` does, with its values in the reward's units."""
    agent, training_env, settings = trainer.agent, trainer.env, trainer.settings
    kwargs: dict[str, Any] = dict(settings.plant_kwargs, gamma=agent.gamma, seed=seed, device="cpu")
    if getattr(agent, "log_ent_coef", None) is not None:
        kwargs["ent_coef"] = f"auto_{agent.log_ent_coef.exp().item() * training_env.value_scale}"
        kwargs["target_entropy"] = agent.target_entropy
    extractor_kwargs = dict(
        features_extractor_class=LatentAugmentedExtractor, features_extractor_kwargs=dict(encoder=encoder)
    )
    model = settings.get_class()("MlpPolicy", env, policy_kwargs=dict(extractor_kwargs, net_arch=NET_ARCH), **kwargs)
    policy = model.policy
    for extractor in find_extractors(policy):
        _standardize_inputs(extractor, trainer.task.dataset)
    with th.no_grad():
        for name, parameter in policy.named_parameters():
            parameter.copy_(agent.policy.get_parameter(name))
        for name, module in policy.named_modules():
            if _VALUE_LAYER.fullmatch(name):
                _transform_outputs(module, training_env.value_scale, training_env.value_offset)
        # An off-policy actor scales its output to the bounds of the action space itself.
        if settings.is_on_policy and isinstance(env.action_space, spaces.Box):
            _transform_outputs(policy.action_net, training_env.action_scale, training_env.action_offset)
            policy.log_std.copy_(th.from_numpy(np.log(EXPLORATION_STD * training_env.action_scale.ravel())))
    return model


def _transform_outputs(layer: th.nn.Linear, scale: Any, offset: Any) -> None:
    scale, offset = (th.as_tensor(np.ravel(values), dtype=th.float32) for values in (scale, offset))
    layer.weight.mul_(scale[:, None])
    layer.bias.mul_(scale).add_(offset)
