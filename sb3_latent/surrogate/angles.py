"""
Changes of readings in which a cosine and a sine are treated as one angle, so that they stay on the unit circle.

In such a change, a pair's first channel holds the rotation, and its second holds the next radius minus 1.
"""

from collections.abc import Sequence

import numpy as np

from sb3_latent.pretraining.observer.linear_maps import AnglePair


def compute_angles(readings: np.ndarray, pair: AnglePair) -> np.ndarray:
    return np.arctan2(readings[..., pair[1]], readings[..., pair[0]])


def compute_changes(readings: np.ndarray, next_readings: np.ndarray, pairs: Sequence[AnglePair]) -> np.ndarray:
    changes = next_readings - readings
    for pair in pairs:
        rotations = compute_angles(next_readings, pair) - compute_angles(readings, pair)
        changes[..., pair[0]] = (rotations + np.pi) % (2 * np.pi) - np.pi
        changes[..., pair[1]] = np.linalg.norm(next_readings[..., pair], axis=-1) - 1
    return changes


def apply_changes(readings: np.ndarray, changes: np.ndarray, pairs: Sequence[AnglePair]) -> np.ndarray:
    """Invert ``compute_changes``."""
    next_readings = readings + changes
    for first, second in pairs:
        angles, radii = compute_angles(readings, (first, second)) + changes[..., first], 1 + changes[..., second]
        next_readings[..., first], next_readings[..., second] = radii * np.cos(angles), radii * np.sin(angles)
    return next_readings
