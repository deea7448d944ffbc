"""The layout of a history of readings and actions. Pickles reference these classes, so they must not move."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_latent.space_utils import Subspaces, get_declared_bounds, get_subspaces

HISTORY_KEY = "history"
NONZERO_START_HINT = (
    "SB3's policies ignore start and return actions from 0. Declare the action space with start=0, and add the "
    "offset in the environment's step()."
)

# SensorHistoryWrapper builds histories from NumPy arrays, and the ONNX export traces the same code with tensors.
Array = TypeVar("Array", np.ndarray, th.Tensor)


def _get_array_module(array: np.ndarray | th.Tensor) -> Any:
    return np if isinstance(array, np.ndarray) else th


@dataclass(frozen=True)
class Window:
    """
    A history is ``length`` rows, oldest first, flattened. A row holds a reading, the preceding action and a flag.

    The flag is 1 in valid rows. Padding rows, from before an episode's start, repeat its first reading and have zeros
    for the action and the flag.

    :param readings: The number of channels in a reading.
    :param actions: The number of values in an action that ``encode_actions`` has encoded.
    :param setpoints: Pairs of a measured channel's index and the index of its setpoint.
    """

    length: int
    readings: int
    actions: int
    setpoints: tuple[tuple[int, int], ...] = ()

    @property
    def measured_channels(self) -> list[int]:
        return [measured for measured, _ in self.setpoints]

    @property
    def setpoint_channels(self) -> list[int]:
        return [setpoint for _, setpoint in self.setpoints]

    @property
    def row_width(self) -> int:
        return self.readings + self.actions + 1

    @property
    def size(self) -> int:
        return self.length * self.row_width

    def newest_reading(self, histories: np.ndarray) -> np.ndarray:
        return histories[..., -self.row_width : -self.actions - 1]

    def compute_errors(self, readings: np.ndarray) -> np.ndarray:
        """Return each measured channel minus its setpoint, along the last axis."""
        return readings[..., self.measured_channels] - readings[..., self.setpoint_channels]

    def create_history(self, reading: Array) -> Array:
        """Return the history at an episode's start, for one flat ``reading`` or a batch of them."""
        xp = _get_array_module(reading)
        zero = xp.zeros_like(reading[..., :1])
        no_action = xp.tile(zero, (self.actions,))
        padding = xp.tile(xp.concatenate([reading, no_action, zero], axis=-1), (self.length - 1,))
        return xp.concatenate([padding, reading, no_action, xp.ones_like(zero)], axis=-1)

    def append_row(self, history: Array, reading: Array, encoded_action: Array) -> Array:
        """Return a new history: the last ``length - 1`` rows of ``history``, and a row for the next step."""
        previous_rows = history[..., (1 - self.length) * self.row_width :]
        flag = history[..., -1:]  # always 1, since the newest row is never padding
        return _get_array_module(history).concatenate([previous_rows, reading, encoded_action, flag], axis=-1)

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"length": self.length, "readings": self.readings, "actions": self.actions}
        return {**record, "setpoints": [list(pair) for pair in self.setpoints]} if self.setpoints else record

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Window":
        setpoints = tuple((measured, setpoint) for measured, setpoint in record.get("setpoints", ()))
        return Window(record["length"], record["readings"], record["actions"], setpoints)

    def __str__(self) -> str:
        setpoints = f", with setpoints={dict(self.setpoints)}" if self.setpoints else ""
        return f"{self.length} steps of {self.readings} channels and {self.actions} action values{setpoints}"


class HistoryBox(spaces.Box):
    """
    The space of a history. Its ``window`` is pickled with it, so subprocesses and saved models have the layout.

    :param parts: The subspaces of one reading.
    """

    def __init__(self, window: Window, parts: Subspaces) -> None:
        reading_bounds = get_declared_bounds(parts)
        action_and_flag_bounds = np.array([[-1.0] * window.actions + [0.0], [1.0] * (window.actions + 1)])
        with np.errstate(over="ignore"):
            bounds: Any = np.tile(np.hstack([reading_bounds, action_and_flag_bounds]), window.length).astype(np.float32)
        super().__init__(*bounds)
        self.window, self.parts = window, parts

    @property
    def reading_space(self) -> spaces.Box:
        return spaces.Box(self.window.newest_reading(self.low), self.window.newest_reading(self.high))


def find_history(space: spaces.Space | Subspaces) -> tuple[Any, HistoryBox] | None:
    """Return the history's key, which is None outside a Dict, and its space."""
    subspaces = space if isinstance(space, dict) else get_subspaces(space)
    return next(((key, subspace) for key, subspace in subspaces.items() if isinstance(subspace, HistoryBox)), None)


def has_nonzero_start(space: spaces.Space) -> bool:
    """Return whether ``space`` is discrete with a ``start`` other than 0, which SB3's policies ignore."""
    return bool(np.any(getattr(space, "start", 0)))


def get_action_cardinalities(space: spaces.Space) -> list[int]:
    """Return the number of possible values of each component of a discrete action."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    raise ValueError(f"action_space must be a Box, Discrete, MultiDiscrete or MultiBinary, as in SB3, got {space}.")


def get_encoded_action_size(space: spaces.Space) -> int:
    return encode_actions(np.zeros((1, *(space.shape or ()))), space).shape[1]


def encode_actions(actions: Array, space: spaces.Space) -> Array:
    """
    Encode a batch of actions as rows of values in [-1, 1]. Zeros represent the mean action, or no action.

    A Box is scaled by its bounds. Each discrete component is one-hot encoded, minus its mean.
    The result is float64 for a NumPy array, and float32 for a tensor.
    """
    xp, rows = _get_array_module(actions), actions.reshape(actions.shape[0], -1)
    dtype = np.float64 if xp is np else th.float32
    if isinstance(space, spaces.Box):
        if not (np.isfinite(space.low) & np.isfinite(space.high)).all():
            raise ValueError(
                f"A Box action_space must have finite bounds, as in SB3, got {space}. If ClipAction declares this "
                "space, remove that wrapper: SB3 clips actions itself."
            )
        low, high = xp.asarray(space.low.ravel(), dtype=dtype), xp.asarray(space.high.ravel(), dtype=dtype)
        return ((2 * rows - low - high) / xp.where(high > low, high - low, 1)).clip(-1, 1)
    indices = rows - xp.asarray(np.ravel(getattr(space, "start", 0)))
    one_hot_blocks = [
        xp.asarray(indices[:, column, None] == xp.arange(cardinality), dtype=dtype) - 1 / cardinality
        for column, cardinality in enumerate(get_action_cardinalities(space))
    ]
    return xp.concatenate(one_hot_blocks, axis=1)


def decode_box_actions(encoded_actions: np.ndarray, space: Any) -> np.ndarray:
    """Invert ``encode_actions`` for a Box."""
    fractions = (encoded_actions.reshape(-1, *space.shape) + 1) / 2
    return (space.low + fractions * (space.high - space.low)).astype(space.dtype)
