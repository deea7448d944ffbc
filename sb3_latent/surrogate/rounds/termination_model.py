"""A termination function that is fitted to the plant's steps."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.objective import StepFunction

ReadingPredicate = Callable[[np.ndarray], np.ndarray]

_HIDDEN_WIDTH, _GRADIENT_STEPS, _BATCH_SIZE, _LEARNING_RATE = 32, 400, 128, 1e-2
_FINAL_STEP_COUNT = 2  # of a terminated episode; readings that are nearest to them may be terminal
_MAX_NEIGHBOR_COUNT = 4_000


def fit_termination(
    dataset: PlantDataset, steps: np.ndarray, is_terminal: np.ndarray, seed: int
) -> StepFunction | None:
    """Return a classifier of next readings, or None if no step of ``steps`` was terminal."""
    if not is_terminal.any() or is_terminal.all():
        return None
    readings = dataset.readings[dataset.step_rows[steps] + 1]
    exceeds_limits = _fit_limits(readings, is_terminal)
    if exceeds_limits(readings[is_terminal]).all():
        return lambda readings, actions, next_readings: exceeds_limits(next_readings)
    classify = _fit_classifier(readings, is_terminal, seed)
    return lambda readings, actions, next_readings: exceeds_limits(next_readings) | classify(next_readings)


def _fit_limits(readings: np.ndarray, is_terminal: np.ndarray) -> ReadingPredicate:
    """
    Find limits on single channels that only terminal readings exceed.

    The limit that explains the most remaining terminal readings is added first. One on a magnitude is preferred.
    """

    def expand_channels(values: np.ndarray) -> np.ndarray:
        return np.hstack([np.abs(values), values, -values])

    maxima = expand_channels(readings[~is_terminal]).max(axis=0)
    excess, limits = expand_channels(readings[is_terminal]) - maxima, np.full(len(maxima), np.inf)
    while (counts := (excess > 0).sum(axis=0)).any():
        is_explained = excess[:, index := counts.argmax()] > 0
        limits[index] = maxima[index] + excess[is_explained, index].min() / 2
        excess = excess[~is_explained]
    return lambda values: np.asarray((expand_channels(values) > limits).any(axis=1))


def _fit_classifier(readings: np.ndarray, is_terminal: np.ndarray, seed: int) -> ReadingPredicate:
    center, scale = readings.mean(axis=0), np.where(np.ptp(readings, axis=0) > 0, readings.std(axis=0), np.inf)
    inputs, labels = th.from_numpy((readings - center) / scale).float(), th.from_numpy(is_terminal).float()
    generator = th.Generator().manual_seed(seed)
    shapes = (len(center), _HIDDEN_WIDTH), (_HIDDEN_WIDTH,), (_HIDDEN_WIDTH,), (1,)
    parameters = [(th.randn(shape, generator=generator) * 0.2).requires_grad_() for shape in shapes]

    def compute_logits(rows: th.Tensor) -> th.Tensor:
        weight, bias, output_weight, output_bias = parameters
        return th.addmm(bias, rows, weight).relu() @ output_weight + output_bias

    # Terminal steps are rare, so they make up a quarter of each batch.
    sampling_weights = th.from_numpy(np.where(is_terminal, 1 / is_terminal.sum(), 3 / (~is_terminal).sum()))
    optimizer = th.optim.AdamW(parameters, _LEARNING_RATE, fused=True)
    batches = th.multinomial(sampling_weights, _GRADIENT_STEPS * _BATCH_SIZE, True, generator=generator)
    for batch in batches.split(_BATCH_SIZE):
        optimizer.zero_grad()
        th.nn.functional.binary_cross_entropy_with_logits(compute_logits(inputs[batch]), labels[batch]).backward()
        optimizer.step()

    # With few terminal steps, the MLP also reports terminations far from any of them. The nearest step vetoes those.
    is_final = np.convolve(is_terminal, np.ones(_FINAL_STEP_COUNT))[_FINAL_STEP_COUNT - 1 :] > 0
    is_neighbor = is_final | (np.arange(len(inputs)) % -(-len(inputs) // _MAX_NEIGHBOR_COUNT) == 0)
    neighbors, is_final = inputs[is_neighbor], is_final[is_neighbor]

    @th.no_grad()
    def classify(values: np.ndarray) -> np.ndarray:
        rows = th.from_numpy((values - center) / scale).float()
        is_positive = (compute_logits(rows) > 0).numpy()
        is_positive[is_positive] = is_final[th.cdist(rows[is_positive], neighbors).argmin(dim=1).numpy()]
        return is_positive

    return classify
