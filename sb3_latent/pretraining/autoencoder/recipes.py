"""The built-in autoencoders. A recipe is a configuration of the training loop in ``trainer``."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch as th

from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.pretraining.autoencoder.initialization import (
    FINEST_GAIN,
    MAX_UNIT_COUNT,
    get_multiscale_latent_dim,
    get_multiscale_unit_count,
    get_smooth_latent_dim,
    get_smooth_scaling,
    initialize_multiscale_units,
    initialize_smooth_weights,
)
from sb3_latent.pretraining.autoencoder.modules import (
    DenseNetwork,
    GentleNetwork,
    MultiscaleNetwork,
    SmoothNetwork,
    TrainableNetwork,
)
from sb3_latent.pretraining.fourier_features import sample_fourier_weights

CenterAndScale = tuple[np.ndarray, np.ndarray]
EncoderAndDecoder = tuple[TrainableNetwork, DenseNetwork]
Transform = Callable[[th.Tensor], th.Tensor]


@dataclass(frozen=True)
class Recipe:
    """
    Training uses scaled states, ``(state - center) / scale``. The scaling is then folded into the encoder's weights.

    :param get_scaling: Returns the center and scale of each channel.
    :param get_sampling_box: Returns the center and half range of the box that states are sampled from if the dataset
        has no recorded states.
    :param build_networks: Takes the dataset, the scaled noise std, ``latent_dim`` and a generator.
    :param sample_transform: Maps uniform samples in [-1, 1] to positions in the sampling box, also in [-1, 1].
    :param target_transform: Maps a scaled state to the decoder's target.
    :param inverse_target_transform: The inverse of ``target_transform``.
    :param noise_std: The std of the noise that is added to scaled states, unless the user passes ``noise_std``.
    :param contraction: The weight λ of the contractive penalty.
    :param max_no_improvement_steps: Stop early if the validation loss has not improved for this many steps.
    :param validation_interval: The number of gradient steps between evaluations of the validation loss.
    :param revision: Increment it when the recipe's result changes, so that studies do not mix old and new runs.
    """

    get_scaling: Callable[[StateDataset], CenterAndScale]
    get_sampling_box: Callable[[StateDataset], CenterAndScale]
    build_networks: Callable[[StateDataset, np.ndarray, int | None, th.Generator], EncoderAndDecoder]
    sample_transform: Transform
    target_transform: Transform
    inverse_target_transform: Transform
    noise_std: float
    contraction: float
    learning_rate: float
    batch_size: int
    max_steps: int
    max_no_improvement_steps: int
    validation_interval: int
    revision: int = 1


def _identity(values: th.Tensor) -> th.Tensor:
    return values


def _get_dataset_box(dataset: StateDataset) -> CenterAndScale:
    return dataset.center, dataset.half_range


def _get_paper_scaling(dataset: StateDataset) -> CenterAndScale:
    """The paper samples a box without scaling it. Recorded states, which it does not use, can have any magnitude."""
    if dataset.training_states is None:
        return np.zeros_like(dataset.center), np.ones_like(dataset.center)
    return _get_dataset_box(dataset)


def _get_multiscale_scaling(dataset: StateDataset) -> CenterAndScale:
    """Recorded states cover only a part of the true range, so their box is widened to resemble declared bounds."""
    return dataset.center, dataset.half_range * (1 if dataset.training_states is None else 4)


def _build_paper_networks(
    dataset: StateDataset, noise_std: np.ndarray, latent_dim: int | None, generator: th.Generator
) -> EncoderAndDecoder:
    layer_sizes = [len(dataset.center), 64, 64, latent_dim or 4]
    return DenseNetwork(layer_sizes, generator), DenseNetwork(layer_sizes[::-1], generator)


def _build_multiscale_networks(
    dataset: StateDataset, noise_std: np.ndarray, latent_dim: int | None, generator: th.Generator
) -> EncoderAndDecoder:
    channel_count = len(dataset.center)
    latent_dim = latent_dim or get_multiscale_latent_dim(channel_count)
    if latent_dim < 3:
        raise ValueError(f"latent_dim must be 3 or more for the 'multiscale' recipe, got {latent_dim}.")
    unit_count = get_multiscale_unit_count(channel_count, latent_dim)
    _, scale = _get_multiscale_scaling(dataset)
    weight, bias, coarse_units = initialize_multiscale_units(dataset, scale, noise_std, unit_count)
    fourier_weight, phase = sample_fourier_weights(
        unit_count, coarse_units, latent_dim - 2 * unit_count, generator.initial_seed()
    )
    return MultiscaleNetwork(weight, bias, fourier_weight, phase), _build_decoder(latent_dim, channel_count, generator)


def _build_gentle_networks(
    dataset: StateDataset, noise_std: np.ndarray, latent_dim: int | None, generator: th.Generator
) -> EncoderAndDecoder:
    channel_count = len(dataset.center)
    latent_dim = latent_dim or min(2 * channel_count, MAX_UNIT_COUNT)
    _, scale = _get_multiscale_scaling(dataset)
    weight, bias, _ = initialize_multiscale_units(dataset, scale, noise_std, latent_dim)
    return GentleNetwork(weight, bias), _build_decoder(latent_dim, channel_count, generator)


def _build_smooth_networks(
    dataset: StateDataset, noise_std: np.ndarray, latent_dim: int | None, generator: th.Generator
) -> EncoderAndDecoder:
    latent_dim = latent_dim or get_smooth_latent_dim(len(noise_std))
    weights = initialize_smooth_weights(noise_std, latent_dim, generator.initial_seed())
    return SmoothNetwork(**weights), _build_decoder(latent_dim, len(noise_std), generator)


def _build_decoder(latent_dim: int, channel_count: int, generator: th.Generator) -> DenseNetwork:
    return DenseNetwork([latent_dim, min(max(64, 3 * channel_count), 192), channel_count], generator)


def _compress_range(scaled_states: th.Tensor) -> th.Tensor:
    """Apply asinh, which makes the reconstruction error relative to the distance from the center."""
    return (scaled_states * FINEST_GAIN).asinh() / 2


def _expand_range(compressed_states: th.Tensor) -> th.Tensor:
    return (compressed_states * 2).sinh() / FINEST_GAIN


def _sample_log_magnitudes(uniform_samples: th.Tensor) -> th.Tensor:
    """Map uniform samples to samples whose magnitudes are approximately log-uniform."""
    return _expand_range(uniform_samples * math.asinh(FINEST_GAIN) / 2)


_MULTISCALE_RECIPE = Recipe(
    get_scaling=_get_multiscale_scaling,
    get_sampling_box=_get_dataset_box,
    build_networks=_build_multiscale_networks,
    sample_transform=_sample_log_magnitudes,
    target_transform=_compress_range,
    inverse_target_transform=_expand_range,
    noise_std=0.002,
    contraction=1e-6,
    learning_rate=3e-3,
    batch_size=128,
    max_steps=500,
    max_no_improvement_steps=500,
    validation_interval=50,
    revision=2,
)
RECIPES = {
    "smooth": replace(
        _MULTISCALE_RECIPE,
        get_scaling=get_smooth_scaling,
        get_sampling_box=get_smooth_scaling,
        build_networks=_build_smooth_networks,
        sample_transform=_identity,
        target_transform=_identity,
        inverse_target_transform=_identity,
        max_steps=300,
        revision=1,
    ),
    "multiscale": _MULTISCALE_RECIPE,
    "gentle": replace(_MULTISCALE_RECIPE, build_networks=_build_gentle_networks, revision=1),
    "paper": Recipe(
        get_scaling=_get_paper_scaling,
        get_sampling_box=_get_dataset_box,
        build_networks=_build_paper_networks,
        sample_transform=_identity,
        target_transform=_identity,
        inverse_target_transform=_identity,
        noise_std=0.01,
        contraction=1e-4,
        learning_rate=1e-3,
        batch_size=64,
        max_steps=100_000,
        max_no_improvement_steps=1_000,
        validation_interval=20,
    ),
}
DEFAULT_RECIPE = "smooth"
