"""The dynamics model: an ensemble that predicts the next reading from a history, and its file format."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch as th

from sb3_latent.file_io import NewerFormatError, PathLike, check_version, write_json
from sb3_latent.networks import Weights
from sb3_latent.pretraining.observer.linear_maps import AnglePair
from sb3_latent.surrogate.angles import compute_angles
from sb3_latent.surrogate.ensemble import predict_targets, select_members
from sb3_latent.window import Window

FORMAT = "sb3_latent.DynamicsModel"
FORMAT_VERSION = 1

_EXACT_LAG_COUNT = 4  # older readings are averaged over blocks
_BLOCK_GROWTH = 1.5


@cache
def build_lag_basis(length: int) -> th.Tensor:
    """Return the map from a channel's window to its latest value and the differences between its blocks of lags."""
    edges = [0]
    while edges[-1] < length:
        edges.append(min(length, edges[-1] + 1 if edges[-1] < _EXACT_LAG_COUNT else int(edges[-1] * _BLOCK_GROWTH)))
    lags = np.arange(length)[::-1]
    means = np.array([((lags >= start) & (lags < stop)) / (stop - start) for start, stop in pairwise(edges)])
    return th.tensor(np.vstack([means[0], means[:-1] - means[1:]]).T, dtype=th.float32)


def get_input_channels(window: Window) -> list[int]:
    """Return the columns of a row that the model reads through the lag basis. Setpoints do not act on a plant."""
    return [channel for channel in range(window.readings) if channel not in window.setpoint_channels] + [-1]


def compute_regressors(
    window: Window, angle_pairs: tuple[AnglePair, ...], center: th.Tensor, histories: np.ndarray, actions: np.ndarray
) -> th.Tensor:
    """
    Return the lag basis of each input channel and of the flag, followed by every lag of each action, latest first.

    :param angle_pairs: The differences of each pair's first channel are replaced with those of the angle.
    :param center: Is subtracted from the input channels first, since float32 would lose their differences.
    :param histories: Shape ``(batch, length, row_width)``.
    :param actions: The encoded action after each history.
    """
    channels, basis = get_input_channels(window), build_lag_basis(window.length)
    lag_values = (th.from_numpy(histories.transpose(0, 2, 1)[:, channels]) - center[:, None]) @ basis
    for pair in angle_pairs:
        angles = np.unwrap(compute_angles(histories, pair))
        lag_values[:, channels.index(pair[0]), 1:] = th.from_numpy(angles).float() @ basis[:, 1:]
        lag_values[:, channels.index(pair[1]), 1:] = 0
    action_series = np.concatenate([actions[:, None], histories[:, :0:-1, window.readings : -1]], axis=1)
    blocks = lag_values, th.from_numpy(action_series).transpose(1, 2)
    return th.cat([block.flatten(1) for block in blocks], dim=1)


@dataclass(frozen=True, eq=False)
class DynamicsModel:
    """
    An ensemble of nonlinear autoregressive models with exogenous inputs (NARX).

    Each member predicts the change of every channel, which is zero for a setpoint.

    :param weights: Those of ``fit_ensemble``, and the ``center`` of ``compute_regressors``.
    :param angle_pairs: The channels whose changes are those of ``angles.compute_changes``.
    """

    window: Window
    weights: Weights = field(repr=False)
    angle_pairs: tuple[AnglePair, ...] = ()

    @property
    def member_count(self) -> int:
        return len(self.weights["linear"])

    def select_members(self, members: slice) -> "DynamicsModel":
        return replace(self, weights=select_members(self.weights, members))

    def predict_changes(self, histories: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """
        Return the next reading minus the latest one. The batch consists of one block of equal size for each member.

        :param histories: Shape ``(batch, length, row_width)``, in float32.
        :param actions: The encoded action after each history, in float32.
        """
        regressors = compute_regressors(self.window, self.angle_pairs, self.weights["center"], histories, actions)
        return predict_targets(self.weights, regressors.unflatten(0, (self.member_count, -1))).flatten(0, 1).numpy()

    def save(self, path: PathLike) -> None:
        """Write the model as JSON. The write is atomic."""
        weights = {name: tensor.tolist() for name, tensor in self.weights.items()}
        record = {"format": FORMAT, "version": FORMAT_VERSION, "window": self.window.to_record(), "weights": weights}
        write_json(path, {**record, "angle_pairs": self.angle_pairs})

    @staticmethod
    def load(path: PathLike) -> "DynamicsModel":
        """Read a file that ``save`` wrote. Nothing in it is unpickled or run."""
        try:
            record = json.loads(Path(path).read_bytes())
            if record["format"] != FORMAT:
                raise ValueError(f"format is {record['format']!r}, expected {FORMAT!r}")
            check_version("This dynamics model", record["version"], FORMAT_VERSION)
            weights = {name: th.tensor(values, dtype=th.float32) for name, values in record["weights"].items()}
            angle_pairs = tuple((first, second) for first, second in record["angle_pairs"])
            return DynamicsModel(Window.from_record(record["window"]), weights, angle_pairs)
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{path} is truncated, damaged or not a dynamics model ({type(error).__name__}: {error}). "
                "Name a file written by DynamicsModel.save()."
            ) from error
