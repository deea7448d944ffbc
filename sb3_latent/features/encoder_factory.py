"""Construction of an ``ExtractorSpec`` from an extractor's arguments and observation layout."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from sb3_latent.data.bounds import resolve_bounds, resolve_noise_std
from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.data.transitions import Transitions
from sb3_latent.encoder import Encoder
from sb3_latent.features.channel_scaling import ChannelRanges, rescale_encoder
from sb3_latent.features.observation_layout import ObservationLayout
from sb3_latent.features.spec import ExtractorArguments, ExtractorSpec
from sb3_latent.pretraining.autoencoder.recipes import DEFAULT_RECIPE, RECIPES
from sb3_latent.pretraining.observer.fit import (
    OBSERVER,
    build_untrained_observer,
    estimate_scale_from_bounds,
    fit_observer,
)
from sb3_latent.pretraining.observer.window_dataset import MIN_WINDOWS, build_window_dataset
from sb3_latent.pretraining.pretrain import (
    RECIPE_NAMES,
    check_observer_options,
    pretrain_autoencoder,
    resolve_recipe,
    to_state_dataset,
)
from sb3_latent.space_utils import get_flat_sizes
from sb3_latent.vec_env.frame_stack import get_frame_channel_indices
from sb3_latent.window import HistoryBox

_VISIBLE_ROW_COUNT = 4  # older rows of a history reach the agent through the observer alone
_MIN_SCALE_PER_NOISE = 4.0
_RATE_GAIN = 3.0  # a channel's change over two steps is far smaller than its range


def create_spec(
    arguments: ExtractorArguments,
    layout: ObservationLayout,
    transitions: Transitions | None = None,
    ranges: ChannelRanges | None = None,
    max_steps: int | None = None,
) -> ExtractorSpec:
    """
    :param transitions: The steps of ``arguments.rollout_steps``, once they have been collected.
    :param ranges: The observed center and scale of the channels, for an encoder that is built from bounds.
    :param max_steps: Overrides the recipe's number of pretraining steps.
    """
    if arguments.rollout_steps and arguments.limits is not None:
        raise ValueError(
            f"limits must be None with rollout_steps={arguments.rollout_steps}, which measures the ranges, "
            f"got {arguments.limits!r}. Give one of them."
        )
    encoder = None if arguments.names_recipe else _load_trained_encoder(arguments)
    recipe = encoder.network if encoder else resolve_recipe(arguments.encoder, layout.subspaces)
    # A default recipe reads observations as the policy receives them. Any other encoder reads physical units.
    physical_units = bool(arguments.to_kwargs().keys() - {"latent_dim", "encoder"})
    physical_units |= arguments.encoder not in (None, DEFAULT_RECIPE, OBSERVER)
    pending_steps = 0 if transitions is not None else arguments.rollout_steps or 0
    keys, visible_row_count, frame_count = tuple(layout.subspaces), None, 1

    if recipe == OBSERVER:
        key, history = check_observer_options(
            layout.frame_subspaces, latent_dim=None if encoder else arguments.latent_dim, noise_std=arguments.noise_std
        )
        _check_observer(encoder, history, layout, pending_steps)
        if encoder is None and transitions is not None:
            assert layout.action_space is not None
            windows = build_window_dataset(transitions, history.window, layout.action_space, seed=0)
            encoder = fit_observer(windows, transitions, max_steps).encoder
        encoder = encoder or _build_observer_from_bounds(history, arguments, layout, physical_units, ranges)
        keys, visible_row_count = (key,), min(_VISIBLE_ROW_COUNT, history.window.length)
    else:
        if encoder is None and transitions is not None:
            dataset, noise_std = to_state_dataset(transitions), _get_noise_std(arguments, layout)
            encoder = pretrain_autoencoder(
                dataset, recipe, arguments.latent_dim, noise_std, max_steps=max_steps
            ).encoder
        encoder = encoder or _build_autoencoder_from_bounds(
            recipe, arguments, layout, physical_units, ranges, 0 if pending_steps else max_steps
        )
        reads_one_frame = encoder.input_dim == sum(get_flat_sizes(layout.frame_subspaces))
        if layout.frame_count > 1 and (reads_one_frame or not physical_units):
            encoder, frame_count = _extend_to_stack(encoder, layout, with_rates=not physical_units), layout.frame_count
        if encoder.input_dim != (channel_count := sum(get_flat_sizes(layout.subspaces))):
            names = f" {encoder.columns}" if encoder.columns else ""
            raise ValueError(
                f"encoder was made for {encoder.input_dim} channels{names}, but the observation has "
                f"{channel_count}. Pretrain one on states of this observation space."
            )
    from_bounds = arguments.names_recipe and arguments.limits is None and not arguments.rollout_steps
    # Normalized observations need no scaling, except for an encoder that reads their physical values.
    needs_calibration = not layout.is_normalized or (physical_units and from_bounds)
    needs_calibration &= encoder.network != "dense"  # the paper scales nothing
    return ExtractorSpec(
        encoder,
        keys,
        physical_units,
        frame_count,
        visible_row_count,
        passthrough_keys=tuple(key for key in layout.subspaces if key not in keys),
        needs_calibration=needs_calibration,
        from_bounds=from_bounds,
        rollout_steps=pending_steps,
    )


def _load_trained_encoder(arguments: ExtractorArguments) -> Encoder:
    encoder = arguments.encoder
    if not isinstance(encoder, Encoder):
        if encoder is None or not Path(encoder).is_file():
            raise ValueError(f"Unknown recipe or missing file {str(encoder)!r}. The recipes are {RECIPE_NAMES}.")
        encoder = Encoder.load(encoder)
    pretraining_names = arguments.to_kwargs().keys() - {"encoder"}
    if arguments.latent_dim == encoder.latent_dim:
        pretraining_names.remove("latent_dim")
    if pretraining_names:
        raise ValueError(
            f"{sorted(pretraining_names)} apply to pretraining, and encoder is already trained. "
            "Pass them to pretrain_encoder instead."
        )
    return encoder


def _check_observer(encoder: Encoder | None, history: HistoryBox, layout: ObservationLayout, step_count: int) -> None:
    if layout.frame_count > 1:
        raise ValueError("A history already holds the earlier frames. Remove VecFrameStack (frame_stack in RL Zoo).")
    if encoder is not None and encoder.window != history.window:
        raise ValueError(
            f"The observer was made for {encoder.window}, but the history has {history.window}. Give "
            "SensorHistoryWrapper the same length and setpoints, or pretrain an observer on this environment."
        )
    if 0 < step_count < 2 * MIN_WINDOWS:
        raise ValueError(
            f"The observer needs rollout_steps of at least {2 * MIN_WINDOWS}, got {step_count}. 500 is usually enough."
        )


def _build_observer_from_bounds(
    history: HistoryBox,
    arguments: ExtractorArguments,
    layout: ObservationLayout,
    physical_units: bool,
    ranges: ChannelRanges | None,
) -> Encoder:
    bounds = resolve_bounds({None: history.reading_space}, arguments.limits)
    if layout.is_normalized and not physical_units:
        bounds = np.full_like(bounds, np.nan)
    center, std = estimate_scale_from_bounds(bounds, declared=arguments.limits is None)
    if ranges is not None:
        center, std = np.where(ranges.is_rescaled, [ranges.center, ranges.scale], [center, std])
    return build_untrained_observer(history.window, center, std)


def _build_autoencoder_from_bounds(
    recipe: str,
    arguments: ExtractorArguments,
    layout: ObservationLayout,
    physical_units: bool,
    ranges: ChannelRanges | None,
    max_steps: int | None,
) -> Encoder:
    """For a frame stack, the default encoder reads the level of each channel, followed by the rate of each."""
    bounds = resolve_bounds(layout.frame_subspaces, arguments.limits)
    if layout.is_normalized and not physical_units:
        bounds = np.full_like(bounds, np.nan)
    if layout.frame_count > 1 and not physical_units:
        bounds = np.hstack([bounds, bounds - bounds.mean(axis=0)])
    declared, noise_std = arguments.limits is None, _get_noise_std(arguments, layout)
    encoder = _pretrain_cached(recipe, bounds.tobytes(), declared, arguments.latent_dim, noise_std, max_steps)
    if ranges is None:
        return encoder
    default_range = RECIPES[recipe].get_scaling(StateDataset.from_bounds(bounds, declared))
    return rescale_encoder(encoder, default_range, ranges, min_scale=_MIN_SCALE_PER_NOISE * np.array(noise_std or 0.0))


def _get_noise_std(arguments: ExtractorArguments, layout: ObservationLayout) -> tuple[float, ...] | None:
    """Return the noise of the mean over the stacked frames."""
    if arguments.noise_std is None:
        return None
    return tuple(resolve_noise_std(arguments.noise_std, layout.frame_subspaces) / np.sqrt(layout.frame_count))


def _extend_to_stack(encoder: Encoder, layout: ObservationLayout, with_rates: bool) -> Encoder:
    """
    Make an encoder of one frame read a frame stack.

    :param with_rates: If False, the encoder reads the mean of the frames, which has the least noise and the most lag.
        If True, it reads the newest frame, and as the rate the mean of the two newest frames minus the next two.
    """
    frame_count = layout.frame_count
    channel_indices = get_frame_channel_indices(layout.frame_subspaces, frame_count)
    if not with_rates:
        return encoder.with_input_transform(channel_indices, gain=1 / frame_count)
    ages = np.concatenate(
        [np.arange(frame_count)[::-1].repeat(size) for size in get_flat_sizes(layout.frame_subspaces)]
    )
    span = min(2, frame_count // 2)
    rate_gains = np.select([ages < span, ages < 2 * span], [1, -1]) * _RATE_GAIN / span
    rate_indices = channel_indices + encoder.input_dim // 2
    return encoder.with_input_transform([channel_indices, rate_indices], [ages == 0, rate_gains])


@lru_cache(maxsize=16)
def _pretrain_cached(
    recipe: str,
    bounds: bytes,
    declared: bool,
    latent_dim: int | None,
    noise_std: tuple[float, ...] | None,
    max_steps: int | None,
) -> Encoder:
    dataset = StateDataset.from_bounds(np.frombuffer(bounds).reshape(2, -1), declared)
    return pretrain_autoencoder(dataset, recipe, latent_dim, noise_std, max_steps=max_steps).encoder


clear_encoder_cache = _pretrain_cached.cache_clear
