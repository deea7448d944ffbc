"""Initialization of the random Fourier features that the autoencoders and the observer share."""

import numpy as np

FOURIER_FEATURE_COUNT = 24

_DEFAULT_FREQUENCY = 0.9  # higher frequencies let the agent overfit its replay buffer


def sample_fourier_weights(
    unit_count: int,
    input_units: np.ndarray,
    feature_count: int,
    seed: int,
    inputs_per_feature: int = 2,
    frequency: float = _DEFAULT_FREQUENCY,
) -> tuple[np.ndarray, np.ndarray]:
    """
    Sample the parameters of the features ``sin(units @ weight + phase)``.

    :param input_units: Indices of the hidden units that a feature may depend on.
    :param inputs_per_feature: The number of nonzero weights of a feature.
    :param frequency: The Euclidean norm of each feature's weights.
    :return: ``weight`` of shape ``(unit_count, feature_count)`` and ``phase`` of shape ``(feature_count,)``.
    """
    generator = np.random.default_rng(seed)
    weight = np.zeros((unit_count, feature_count))
    for feature in range(feature_count):
        selected_units = generator.permutation(input_units)[:inputs_per_feature]
        weight[selected_units, feature] = generator.standard_normal(len(selected_units))
    return frequency * weight / np.linalg.norm(weight, axis=0), generator.uniform(-np.pi, np.pi, feature_count)
