"""The training loop of all autoencoder recipes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch as th
from tqdm.auto import tqdm

from sb3_latent.data.state_dataset import StateDataset
from sb3_latent.encoder import Encoder
from sb3_latent.pretraining.autoencoder.losses import compute_reconstruction_loss
from sb3_latent.pretraining.autoencoder.recipes import Recipe

# The size of the training set in values (rows * channels), subject to the two row limits. It is smaller for states
# sampled from bounds, since that happens during model construction and would raise the peak memory.
_SAMPLED_VALUE_COUNT = 2**18
_RECORDED_VALUE_COUNT = 2**21
_MAX_TRAINING_ROWS = 32_768
_MIN_TRAINING_ROWS = 1_024
_VALIDATION_ROWS = 1_024


@dataclass(frozen=True)
class PretrainingResult:
    """
    A trained autoencoder's encoder and its validation results. All states are unscaled.

    :param validation_losses: The validation loss by gradient step.
    :param noisy_states: ``validation_states`` with added noise, which is the encoder's input.
    :param reconstructed_states: The decoder's output for ``noisy_states``.
    :param is_recorded: True if the states were recorded, False if they were sampled from bounds.
    """

    encoder: Encoder
    validation_losses: dict[int, float]
    training_states: np.ndarray
    validation_states: np.ndarray
    noisy_states: np.ndarray
    reconstructed_states: np.ndarray
    is_recorded: bool


def _sample_states(
    dataset: StateDataset, recipe: Recipe, generator: np.random.Generator, *, validation: bool
) -> np.ndarray:
    channel_count = len(dataset.center)
    value_count = _SAMPLED_VALUE_COUNT if dataset.training_states is None else _RECORDED_VALUE_COUNT
    row_count = int(np.clip(value_count // channel_count, _MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS))
    if validation:
        row_count = _VALIDATION_ROWS
    recorded_states = dataset.validation_states if validation else dataset.training_states
    if recorded_states is None:
        uniform_samples = th.from_numpy(generator.uniform(-1, 1, (row_count, channel_count)))
        center, half_range = recipe.get_sampling_box(dataset)
        return center + half_range * recipe.sample_transform(uniform_samples).numpy()
    # A small training split is repeated, so that each state is paired with many noise samples.
    indices = generator.choice(len(recorded_states), min(row_count, len(recorded_states)), replace=False)
    return recorded_states[np.sort(indices) if validation else np.resize(indices, row_count)].astype(np.float64)


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """At these tensor sizes more threads give no speedup, and they contend for cores on a loaded machine."""
    thread_count = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(thread_count)


@_use_single_thread()
@th.inference_mode(False)  # SB3's load() may be called under inference_mode() or no_grad()
@th.enable_grad()
def train_autoencoder(
    dataset: StateDataset,
    recipe: Recipe,
    latent_dim: int | None,
    noise_std: np.ndarray | None,
    seed: int,
    device: th.device,
    progress_bar: bool,
) -> PretrainingResult:
    """Train a denoising-contractive autoencoder, and restore the weights with the lowest validation loss."""
    generator = np.random.default_rng(seed)
    center, scale = recipe.get_scaling(dataset)
    scaled_noise_std = np.full_like(scale, recipe.noise_std) if noise_std is None else noise_std / scale
    encoder, decoder = recipe.build_networks(dataset, scaled_noise_std, latent_dim, th.Generator().manual_seed(seed))
    parameters = [*encoder.to(device).parameters(), *decoder.to(device).parameters()]
    optimizer = th.optim.Adam(parameters, lr=recipe.learning_rate, fused=True)

    def make_inputs_and_targets(states: np.ndarray) -> tuple[th.Tensor, th.Tensor]:
        scaled_states = th.from_numpy((states - center) / scale).float()
        noise = th.from_numpy(scaled_noise_std * generator.standard_normal(states.shape)).float()
        return (scaled_states + noise).to(device), recipe.target_transform(scaled_states).to(device)

    def compute_loss(inputs: th.Tensor, targets: th.Tensor) -> th.Tensor:
        latent, penalty = encoder.encode(inputs)
        return compute_reconstruction_loss(targets, decoder(latent)).add(penalty, alpha=recipe.contraction)

    training_states = _sample_states(dataset, recipe, generator, validation=False)
    validation_states = _sample_states(dataset, recipe, generator, validation=True)
    inputs, targets = make_inputs_and_targets(training_states)
    validation_inputs, validation_targets = make_inputs_and_targets(validation_states)

    losses: dict[int, float] = {}
    best_step, best_parameters = 0, []
    batches: list[tuple[th.Tensor, th.Tensor]] = []
    steps = range(recipe.max_steps + 1)
    for step in tqdm(steps, "Pretraining") if progress_bar else steps:
        if step > 0:
            if not batches:
                order = th.from_numpy(generator.permutation(len(inputs))).to(device)
                batch_size = recipe.batch_size
                batches = list(zip(inputs[order].split(batch_size), targets[order].split(batch_size), strict=True))
            optimizer.zero_grad()
            compute_loss(*batches.pop()).backward()
            optimizer.step()
        if step % recipe.validation_interval and step < recipe.max_steps:
            continue
        with th.no_grad():
            losses[step] = compute_loss(validation_inputs, validation_targets).item()
        if step == 0 or losses[step] < losses[best_step]:
            best_step, best_parameters = step, [parameter.detach().clone() for parameter in parameters]
        if not math.isfinite(losses[step]) or step - best_step >= recipe.max_no_improvement_steps:
            break
    _check_convergence(losses, best_step, recipe.learning_rate)

    with th.no_grad():
        for parameter, best_value in zip(parameters, best_parameters, strict=True):
            parameter.copy_(best_value)
        reconstructions = recipe.inverse_target_transform(decoder(encoder.encode(validation_inputs)[0]))
        weights = {name: tensor.detach().cpu() for name, tensor in encoder.get_weights().items()}
    frozen_encoder = Encoder(
        encoder.network_name, weights, losses[best_step], dataset.columns, dataset.env_steps, dataset.ranges
    )
    return PretrainingResult(
        encoder=frozen_encoder.with_input_transform(np.arange(len(scale)), 1 / scale, center),
        validation_losses=losses,
        training_states=training_states,
        validation_states=validation_states,
        noisy_states=center + scale * validation_inputs.cpu().numpy(),
        reconstructed_states=center + scale * reconstructions.cpu().numpy(),
        is_recorded=dataset.training_states is not None,
    )


def _check_convergence(losses: dict[int, float], best_step: int, learning_rate: float) -> None:
    last_step, last_loss = max(losses.items())
    if not math.isfinite(last_loss) or (best_step == 0 and last_loss > 10 * losses[0]):
        raise RuntimeError(
            f"Pretraining diverged with learning_rate={learning_rate:g}: the validation loss went from {losses[0]:.3g} "
            f"to {last_loss:.3g} in {last_step} steps. Lower learning_rate, or check limits and states for outliers."
        )
