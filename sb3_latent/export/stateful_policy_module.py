"""A policy module that takes one raw reading per step. Its state holds the history, frame stack and LSTM state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from torch import nn

from sb3_latent.export.policy_module import (
    DeterministicPolicyModule,
    compute_finite_mask,
    mask_non_finite_actions,
    normalize_observations,
)
from sb3_latent.space_utils import Subspaces
from sb3_latent.window import HistoryBox, encode_actions, find_history

STATE_INPUT, STATE_OUTPUT, APPLIED_ACTION_INPUT = "state", "next_state", "applied_action"
_RESERVED_NAMES = (STATE_INPUT, STATE_OUTPUT, APPLIED_ACTION_INPUT)


@dataclass(frozen=True)
class StateLayout:
    """
    Describes the history and the frame stack that turn readings into the model's observation.

    :param observation_subspaces: The subspaces of the model's observation space.
    :param frame_count: The size of the frame stack, or 1 if there is none.
    """

    observation_subspaces: Subspaces
    frame_count: int

    def __post_init__(self) -> None:
        for subspace in self.observation_subspaces.values() if self.frame_count != 1 else ():
            shape = subspace.shape or ()
            if self.frame_count < 1 or not (len(shape) == 1 or is_image_space(subspace)) or shape[0] % self.frame_count:
                raise ValueError(
                    f"frame_stack must be a positive divisor of the first axis of a vector or image observation, "
                    f"got {self.frame_count} for {subspace}. Export other observations with stateful=False."
                )

    @property
    def frame_subspaces(self) -> Subspaces:
        """The subspaces of one frame. Frames are stacked along the first axis, since SB3's images are channel-first."""
        if self.frame_count == 1:
            return self.observation_subspaces
        boxes: dict[Any, Any] = self.observation_subspaces
        return {
            key: spaces.Box(
                box.low.min(), box.high.max(), (box.shape[0] // self.frame_count, *box.shape[1:]), box.dtype
            )
            for key, box in boxes.items()
        }

    @property
    def history(self) -> tuple[Any, HistoryBox] | None:
        """The key and the space of the history, if there is one."""
        return find_history(self.frame_subspaces)

    @property
    def reading_subspaces(self) -> Subspaces:
        """The subspaces of one reading, which are the inputs of the ONNX file."""
        if (history := self.history) is None:
            return self.frame_subspaces
        history_key, history_space = history
        if history_key is None:
            return history_space.parts
        return {key: subspace for key, subspace in self.frame_subspaces.items() if key != history_key}


class StatefulPolicyModule(nn.Module):
    """
    Takes one tensor for each of ``input_subspaces``, then MaskablePPO's mask if there is one, and then the state.

    The state concatenates the history's previous rows, the last action, the stack's previous frames and the LSTM state.
    A state of zeros starts an episode: it marks the history's rows as padding, and ``VecFrameStack`` pads with zeros.
    """

    def __init__(self, policy_module: DeterministicPolicyModule, layout: StateLayout) -> None:
        super().__init__()
        self.policy_module, self.input_subspaces = policy_module, layout.reading_subspaces
        self.frame_count, self.frame_subspaces, self.history = (
            layout.frame_count,
            layout.frame_subspaces,
            layout.history,
        )
        if reserved_keys := self.input_subspaces.keys() & set(_RESERVED_NAMES):
            raise ValueError(
                f"model.observation_space has the key {reserved_keys.pop()!r}, which a stateful ONNX file reserves. "
                f"Expected keys other than {_RESERVED_NAMES}."
            )
        self.frame_normalizers, self.stack_normalizers = policy_module.split_normalizers(self.frame_subspaces)
        window = self.history and self.history[1].window
        self.segment_sizes = [
            window.size - window.readings - 1 if window else 0,
            *((self.frame_count - 1) * int(np.prod(space.shape or ())) for space in self.frame_subspaces.values()),
            policy_module.lstm_state_size,
        ]
        self.history_state_size = self.segment_sizes[0]  # its last values are the last encoded action
        self.state_size = max(1, sum(self.segment_sizes))  # some versions of onnxruntime reject an empty input
        self.eval()

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        state, frame = inputs[-1], dict(zip(self.input_subspaces, inputs, strict=False))
        history_state, *stack_states, lstm_state = state[:, : sum(self.segment_sizes)].split(self.segment_sizes, dim=1)
        next_segments = []
        if self.history is not None:
            frame[self.history[0]] = history = self._update_history(frame, history_state)
            next_segments.append(history[:, self.history[1].window.row_width :])
        observations = normalize_observations(frame, self.frame_normalizers)
        if self.frame_count > 1:
            for (key, subspace), previous_frames in zip(self.frame_subspaces.items(), stack_states, strict=True):
                stack = th.cat([previous_frames, observations[key].float().flatten(1)], dim=1)
                next_segments.append(stack[:, stack.shape[1] // self.frame_count :])
                observations[key] = stack.reshape(stack.shape[0], -1, *(subspace.shape or ())[1:])
        action_mask = inputs[-2] if self.policy_module.mask_size else None
        action, lstm_state = self.policy_module.predict_action(
            normalize_observations(observations, self.stack_normalizers), action_mask, lstm_state
        )
        if self.history is not None:
            next_segments.append(encode_actions(action, self.policy_module.policy.action_space))
        if self.policy_module.lstm_state_size:
            next_segments.append(lstm_state)

        # A non-finite reading leaves the state unchanged.
        is_finite = compute_finite_mask(inputs)
        next_state = (
            th.where(is_finite.unsqueeze(1), th.cat(next_segments, dim=1), state) if next_segments else state.clone()
        )
        return mask_non_finite_actions(is_finite, action), next_state

    def _update_history(self, inputs: dict[Any, th.Tensor], history_state: th.Tensor) -> th.Tensor:
        """Return the history that ``SensorHistoryWrapper`` would return for the reading in ``inputs``."""
        assert self.history is not None
        space, batch_size = self.history[1], history_state.shape[0]
        window = space.window
        blocks: list[Any] = [preprocess_obs(inputs[key], subspace) for key, subspace in space.parts.items()]
        reading = th.cat([block.reshape(batch_size, -1) for block in blocks], dim=1)
        rows, action = history_state[:, : -window.actions], history_state[:, -window.actions :]
        has_started = rows[:, -1:] > 0
        return th.where(has_started, window.append_row(rows, reading, action), window.create_history(reading))
