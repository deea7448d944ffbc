"""``pretrain_encoder``: argument validation, data collection and dispatch to a recipe."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.data.bounds import Limits, NoiseStd, resolve_bounds, resolve_noise_std
from sb3_latent.data.rollouts import RolloutPolicy, TransitionRecorder, attach_transitions, collect_transitions
from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.data.transitions import Transitions
from sb3_latent.encoder import Encoder
from sb3_latent.pretraining.autoencoder.recipes import DEFAULT_RECIPE, RECIPES
from sb3_latent.pretraining.autoencoder.trainer import PretrainingResult, train_autoencoder
from sb3_latent.pretraining.observer.fit import (
    OBSERVER,
    ObserverFit,
    build_untrained_observer,
    estimate_scale_from_bounds,
    fit_observer,
)
from sb3_latent.pretraining.observer.window_dataset import MIN_WINDOWS, build_window_dataset
from sb3_latent.space_utils import (
    Subspaces,
    broadcast_to_channels,
    get_flat_sizes,
    get_vector_subspaces,
    merge_subspaces,
)
from sb3_latent.vec_env.frame_stack import get_corrected_space
from sb3_latent.vec_env.wrapper_order import check_history_wrapper_order
from sb3_latent.window import HistoryBox, find_history

Source = gym.Space | gym.Env | VecEnv | ArrayLike
RECIPE_NAMES = sorted([*RECIPES, OBSERVER])


def pretrain_encoder(
    source: Source,
    recipe: str | None = None,
    *,
    latent_dim: int | None = None,
    limits: Limits | None = None,
    noise_std: NoiseStd | None = None,
    contraction: float | None = None,
    learning_rate: float | None = None,
    max_steps: int | None = None,
    rollout_steps: int = 0,
    policy: RolloutPolicy | None = None,
    transitions: Transitions | None = None,
    seed: int = 0,
    device: th.device | str = "cpu",
    verbose: int = 0,
    progress_bar: bool = False,
) -> Encoder:
    """
    Pretrain an encoder and return it with frozen weights.

    Options that are None default to the recipe's value. Global random number generators are not used.

    >>> encoder = pretrain_encoder(gym.spaces.Box(-1, 1, (3,)), max_steps=50)
    >>> encoder([0.1, 0.2, 0.3]).shape
    torch.Size([30])

    :param source: A space or an environment, whose bounds are used without stepping it;
        or an array of shape ``(steps, channels)`` in chronological order and in the environment's units.
    :param recipe: ``"observer"``, which is the default on a ``SensorHistoryWrapper``; or an autoencoder of one
        observation: ``"smooth"``, which is the default otherwise, ``"multiscale"``, ``"gentle"`` or ``"paper"``.
    :param latent_dim: The number of latents of an autoencoder.
    :param limits: ``(low, high)`` to override the declared bounds, or a mapping from Dict keys to such pairs.
        An entry of None keeps the declared bound.
    :param noise_std: The std of the sensor noise, for an autoencoder: a scalar, one value for each channel, or a
        mapping from Dict keys to those. 0 disables denoising.
    :param contraction: The weight λ of the Jacobian penalty. 0 disables it.
    :param learning_rate: Adam's learning rate, for an autoencoder.
    :param max_steps: The maximum number of gradient steps or, for the observer, of regressors in a channel's filter.
    :param rollout_steps: The number of environment steps to collect as training data.
        The encoder's ``env_steps`` records the number taken.
    :param policy: The policy of those rollouts: a model, or a controller that maps one raw reading to an action and
        whose ``reset()`` is called before each episode. If None, the actions are random, or a dither on the
        controller of a ``FallbackControllerWrapper``. An exception during or after the rollouts has the steps that
        were taken as its attribute ``transitions``.
    :param transitions: Recorded transitions of the environment to train on, without stepping it.
    :param seed: Makes the result deterministic on a given machine. A ``VecEnv`` that is in use is not reseeded.
    :param device: The device that trains an autoencoder. The networks are small, so the CPU is usually fastest.
    :param verbose: 1 prints the dimensions, the validation loss and the number of environment steps.
    :param progress_bar: Display a progress bar while an autoencoder is trained.
    """
    result = run_pretraining(
        source, recipe, latent_dim, limits, noise_std, rollout_steps, policy, transitions, seed, device, progress_bar,
        contraction=contraction, learning_rate=learning_rate, max_steps=max_steps,
    )  # fmt: skip
    encoder = result if isinstance(result, Encoder) else result.encoder
    if verbose:
        print(describe_encoder(encoder))
    return encoder


def run_pretraining(
    source: Any,
    recipe: str | None = None,
    latent_dim: int | None = None,
    limits: Limits | None = None,
    noise_std: NoiseStd | None = None,
    rollout_steps: int = 0,
    policy: RolloutPolicy | None = None,
    transitions: Transitions | None = None,
    seed: int = 0,
    device: th.device | str = "cpu",
    progress_bar: bool = False,
    **overrides: Any,
) -> PretrainingResult | ObserverFit | Encoder:
    """
    Return the encoder with its validation results, or only the encoder for an observer without data.

    The arguments are those of ``pretrain_encoder``. They are validated before the environment is stepped.
    """
    is_env = isinstance(source, gym.Env | VecEnv)
    if is_env:
        check_history_wrapper_order(source)
    space = get_corrected_space(source) if is_env else source if isinstance(source, gym.Space) else None
    subspaces = {} if space is None else get_vector_subspaces(space)
    recipe = resolve_recipe(recipe, subspaces)
    _check_hyperparameters(latent_dim, overrides)
    if (rollout_steps or policy is not None) and (not is_env or rollout_steps <= 0 or transitions is not None):
        raise ValueError(
            "Rollouts need an environment as source, rollout_steps > 0 and transitions=None, got source of type "
            f"{type(source).__name__}, {rollout_steps=} and transitions of type {type(transitions).__name__}."
        )
    if transitions is not None and not (is_env and isinstance(transitions, Transitions)):
        raise ValueError(
            "transitions must be a Transitions, as load_transitions returns, and source must be their environment, "
            f"got transitions of type {type(transitions).__name__} and source of type {type(source).__name__}."
        )
    if limits is not None and (space is None or rollout_steps or transitions is not None):
        raise ValueError(
            f"limits must be None with an array of states, rollout_steps or transitions, got {limits!r}. "
            "It only overrides the bounds of a space."
        )

    recorder = TransitionRecorder()
    with attach_transitions(recorder):
        if recipe == OBSERVER:
            key, history = check_observer_options(
                subspaces, latent_dim=latent_dim, noise_std=noise_std, learning_rate=overrides.get("learning_rate")
            )
            if 0 < rollout_steps < MIN_WINDOWS:
                raise ValueError(
                    f"rollout_steps must be more than {MIN_WINDOWS} for the observer, got {rollout_steps}. "
                    "500 is usually enough."
                )
            if rollout_steps:
                collect_transitions(source, {key: history}, rollout_steps, policy, seed, recorder, history.window)
                transitions = recorder.to_transitions()
            elif transitions is not None:
                transitions = transitions.select_channels(history.parts)
            else:
                bounds = resolve_bounds({None: history.reading_space}, limits)
                center, std = estimate_scale_from_bounds(bounds, declared=limits is None)
                return build_untrained_observer(history.window, center, std)
            windows = build_window_dataset(transitions, history.window, source.action_space, seed)
            return fit_observer(windows, transitions, overrides.get("max_steps"), overrides.get("contraction"))

        if space is not None and noise_std is not None:
            noise_std = resolve_noise_std(noise_std, subspaces)
        elif isinstance(noise_std, Mapping):
            raise ValueError(f"noise_std must be a number or one number for each channel, got {noise_std!r}.")
        if rollout_steps:
            collect_transitions(source, subspaces, rollout_steps, policy, seed, recorder)
            dataset = to_state_dataset(recorder.to_transitions())
        elif transitions is not None:
            transitions = transitions.select_channels(subspaces)
            transitions.check_compatible(sum(get_flat_sizes(subspaces)), source.action_space)
            dataset = to_state_dataset(transitions)
        elif space is None:
            dataset = StateDataset.from_states(np.asanyarray(source))
        else:
            dataset = StateDataset.from_space(space, limits)
        return pretrain_autoencoder(dataset, recipe, latent_dim, noise_std, seed, device, progress_bar, **overrides)


def resolve_recipe(recipe: Any, subspaces: Subspaces) -> str:
    """Validate the name of a recipe. None selects the observer for a history, and ``DEFAULT_RECIPE`` otherwise."""
    recipe = recipe or (OBSERVER if find_history(subspaces) else DEFAULT_RECIPE)
    if recipe not in RECIPE_NAMES:
        raise ValueError(f"Unknown recipe {recipe!r}, expected one of {RECIPE_NAMES}.")
    return recipe


def check_observer_options(subspaces: Subspaces, **autoencoder_options: Any) -> tuple[Any, HistoryBox]:
    """
    Return the key and the space of the observation's history.

    :param autoencoder_options: The arguments that only apply to an autoencoder, which must be None.
    """
    if (key_and_history := find_history(subspaces)) is None:
        raise ValueError(
            "The observer needs an observation space with a history of readings and actions, got "
            f"{merge_subspaces(subspaces) if subspaces else 'an array of states'}. Wrap the environment in "
            "SensorHistoryWrapper, after any other wrapper that changes observations."
        )
    for name, value in autoencoder_options.items():
        if value is not None:
            raise ValueError(
                f"{name} must be None for the observer, got {value!r}. The observer derives its size from the number "
                "of channels, estimates their noise, and is fitted in closed form."
            )
    return key_and_history


def to_state_dataset(transitions: Transitions) -> StateDataset:
    dataset = StateDataset.from_states(transitions.observations)
    return replace(dataset, columns=transitions.columns, env_steps=transitions.env_steps)


def _check_hyperparameters(latent_dim: int | None, overrides: dict[str, Any]) -> None:
    if latent_dim is not None and (not isinstance(latent_dim, Integral) or latent_dim < 1):
        raise ValueError(f"latent_dim must be a positive integer, got {latent_dim!r}.")
    for name, value in overrides.items():
        if value is not None and not 0 <= value < np.inf:
            raise ValueError(f"{name} must be finite and non-negative, got {value}.")


def pretrain_autoencoder(
    dataset: StateDataset,
    recipe: str = DEFAULT_RECIPE,
    latent_dim: int | None = None,
    noise_std: ArrayLike | None = None,
    seed: int = 0,
    device: th.device | str = "cpu",
    progress_bar: bool = False,
    **overrides: Any,
) -> PretrainingResult:
    """Train the autoencoder of ``RECIPES[recipe]``. ``overrides`` that are not None replace fields of the recipe."""
    _check_hyperparameters(latent_dim, overrides)
    channel_noise_std = (
        None if noise_std is None else broadcast_to_channels(noise_std, dataset.center.shape, "noise_std")
    )
    config = replace(RECIPES[recipe], **{name: value for name, value in overrides.items() if value is not None})
    return train_autoencoder(dataset, config, latent_dim, channel_noise_std, seed, get_device(device), progress_bar)


def describe_encoder(encoder: Encoder) -> str:
    loss = "no data" if encoder.validation_loss is None else f"validation loss {encoder.validation_loss:.4g}"
    return (
        f"Encoder of {encoder.window or f'{encoder.input_dim} channels'} to {encoder.latent_dim} latents: "
        f"{loss}, {encoder.env_steps:,} environment steps spent."
    )
