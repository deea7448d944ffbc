"""Batched simulation of a plant with a ``DynamicsModel``, under the disturbances of its log."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from sb3_latent.surrogate.angles import apply_changes, compute_changes
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.dynamics import DynamicsModel
from sb3_latent.window import HistoryBox, decode_box_actions, encode_actions

_CHUNK_SIZE = 1_024
_CLIP_MARGIN = 1.0  # in widths of the log's range; keeps an unstable simulation finite
_SETPOINT_MARGIN = 0.25
# Without a controller, a large innovation is usually the model's error in a fall or an impact. Replayed in other states
# it would be a disturbance that the plant does not have, so it is clipped at this many median absolute innovations.
_MAX_INNOVATION = 4.0


@dataclass(frozen=True, eq=False)
class PlantModel:
    """
    A dynamics model with the log that supplies its initial states and its disturbances.

    :param innovations: Shape ``(members, steps, channels)``: the part of each recorded change that a member does not
        predict. It consists of noise, disturbances and setpoint changes. With the recorded actions and innovations,
        a simulation reproduces the log.
    :param clip_bounds: The lowest and the highest simulated reading of each channel.
    :param max_move: The limit of a fallback on each encoded action value's change.
    """

    dynamics: DynamicsModel
    dataset: PlantDataset
    innovations: np.ndarray
    clip_bounds: tuple[np.ndarray, np.ndarray]
    max_move: np.ndarray | None = None

    @staticmethod
    def from_dynamics(dynamics: DynamicsModel, dataset: PlantDataset) -> "PlantModel":
        blocks = []
        for steps in np.array_split(np.arange(len(dataset)), -(-len(dataset) // _CHUNK_SIZE)):
            rows, repeated_steps = dataset.step_rows[steps], np.tile(steps, dynamics.member_count)
            actions = dataset.encoded_actions[dataset.step_rows[repeated_steps]]
            changes = dynamics.predict_changes(dataset.get_histories(repeated_steps), actions)
            recorded_changes = compute_changes(dataset.readings[rows], dataset.readings[rows + 1], dynamics.angle_pairs)
            blocks.append(recorded_changes - changes.reshape(dynamics.member_count, len(steps), -1))
        innovations = np.concatenate(blocks, axis=1)
        if not dataset.has_controller:
            limits = _MAX_INNOVATION * np.median(np.abs(innovations), axis=(0, 1))
            limits[dataset.window.setpoint_channels] = np.inf
            innovations = innovations.clip(-limits, limits)
        (low, high), window = dataset.bounds, dataset.window
        margin = _CLIP_MARGIN * (high - low)
        margin[window.setpoint_channels] = _SETPOINT_MARGIN * (high - low)[window.measured_channels]
        margin[np.ravel(dynamics.angle_pairs).astype(int)] = np.inf
        return PlantModel(dynamics, dataset, innovations, (low - margin, high + margin))

    def select_members(self, members: slice) -> "PlantModel":
        return replace(self, dynamics=self.dynamics.select_members(members), innovations=self.innovations[members])


class Simulator:
    """
    Simulates a batch of plants. The batch consists of one block of equal size for each member of the model.

    :param steps: The step of the log at which each plant starts.
    """

    def __init__(self, plant: PlantModel, steps: np.ndarray) -> None:
        self.plant, self.window = plant, plant.dataset.window
        self.innovation_scales = np.ones((len(steps), self.window.readings), np.float32)  # 0 disables the replay
        self.steps, self.members = steps.copy(), np.arange(len(steps)) * plant.dynamics.member_count // len(steps)
        # Shape (batch, length, row_width). The second holds the actions that reached the plant.
        self.histories = plant.dataset.get_histories(steps)
        self._plant_histories = self.histories.copy()

    @property
    def readings(self) -> np.ndarray:
        return self.histories[:, -1, : self.window.readings]

    @property
    def last_actions(self) -> np.ndarray:
        """The latest encoded actions, which are zero at the start of an episode."""
        return self.histories[:, -1, self.window.readings : -1]

    def get_observations(self, space: spaces.Space) -> np.ndarray:
        """Return a view of the histories or of the latest readings, whichever ``space`` describes."""
        values = self.histories if isinstance(space, HistoryBox) else self.readings
        return values.reshape(len(values), *(space.shape or ()))

    def limit_moves(self, actions: np.ndarray) -> np.ndarray:
        """Apply ``max_move`` to actions in the plant's units. An episode starts from its first recorded action."""
        dataset, max_move = self.plant.dataset, self.plant.max_move
        if max_move is None:
            return actions
        has_last_action = self.histories[:, -2, -1:] > 0
        reference = np.where(has_last_action, self.last_actions, dataset.encoded_actions[dataset.step_rows[self.steps]])
        encoded_actions = encode_actions(actions, dataset.action_space).clip(reference - max_move, reference + max_move)
        return decode_box_actions(encoded_actions, dataset.action_space)

    def compute_moves(self, actions: np.ndarray) -> np.ndarray:
        """Return the absolute change to the encoded ``actions``. An episode's first action is no move."""
        return np.abs(actions - self.last_actions) * self.histories[:, -2, -1:]

    def restart(self, indices: np.ndarray, steps: np.ndarray) -> None:
        self.steps[indices] = steps
        self.histories[indices] = self._plant_histories[indices] = self.plant.dataset.get_histories(steps)

    def set_setpoints(self, indices: np.ndarray, setpoints: np.ndarray) -> None:
        """Change the setpoints in the latest reading, and at the start of an episode in the padding too."""
        channels, histories = self.window.setpoint_channels, self.histories[indices]
        is_changed = (np.arange(self.window.length) == self.window.length - 1) | (histories[:, -2:-1, -1] == 0)
        histories[..., channels] = np.where(is_changed[..., None], setpoints[:, None], histories[..., channels])
        self.histories[indices] = histories

    def shift_readings(self, indices: np.ndarray, changes: np.ndarray) -> None:
        """Apply the same change to every reading of each history."""
        readings = self.histories[indices, :, : self.window.readings]
        readings = apply_changes(readings, changes[:, None], self.plant.dynamics.angle_pairs)
        for histories in (self.histories, self._plant_histories):
            histories[indices, :, : self.window.readings] = readings

    def step(self, actions: np.ndarray, applied_actions: np.ndarray | None = None) -> np.ndarray:
        """
        Return the next readings.

        :param actions: The encoded actions, as the histories record them.
        :param applied_actions: The encoded actions that reach the plant, if a hidden load changes them.
        """
        applied_actions = (actions if applied_actions is None else applied_actions).astype(np.float32)
        changes = self.plant.dynamics.predict_changes(self._plant_histories, applied_actions)
        changes += self.innovation_scales * self.plant.innovations[self.members, self.steps]
        readings = apply_changes(self.readings, changes, self.plant.dynamics.angle_pairs).clip(*self.plant.clip_bounds)
        self.steps = (self.steps + 1) % len(self.plant.dataset)
        self.histories = self._append_rows(self.histories, readings, actions.astype(np.float32))
        self._plant_histories = self._append_rows(self._plant_histories, readings, applied_actions)
        return readings

    def _append_rows(self, histories: np.ndarray, readings: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.window.append_row(histories.reshape(len(histories), -1), readings, actions).reshape(histories.shape)
