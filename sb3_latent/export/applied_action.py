"""The action that the plant received, in a stateful file: the optional input ``applied_action``, and ``max_move``."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_latent.export.policy_module import compute_finite_mask
from sb3_latent.export.stateful_policy_module import (
    APPLIED_ACTION_INPUT,
    STATE_INPUT,
    StatefulPolicyModule,
)
from sb3_latent.window import encode_actions

MAX_MOVE_INPUT = "sb3_latent.max_move"  # an input while the module is traced, and then a constant


class AppliedActionModule(nn.Module):
    """
    Takes the inputs of ``module``, the action that was applied in the previous step, and any ``max_move``.

    NaN, or -1 for discrete actions, means that the file's own action was applied. With ``max_move``, the state has two
    more segments: the last encoded action, and a flag that is 1 if there is one.

    :param module: ``stateful_module``, or a module that rescales its action.
    :param action_space: The space of the file's action.
    """

    def __init__(
        self, module: nn.Module, stateful_module: StatefulPolicyModule, action_space: Any, has_max_move: bool
    ) -> None:
        super().__init__()
        self.module, self._action_space, self._has_max_move = module, action_space, has_max_move
        self._inner_state_size, history = stateful_module.state_size, stateful_module.history
        self._action_slice = None
        if history is not None:
            window, stop = history[1].window, stateful_module.history_state_size
            self._action_slice = slice(stop - window.actions, stop)
        self.state_size = self._inner_state_size + (spaces.flatdim(action_space) + 1 if has_max_move else 0)
        self.eval()

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        *readings, state, applied_action = inputs[: -1 if self._has_max_move else None]
        inner_state, move_state = state[:, : self._inner_state_size], state[:, self._inner_state_size :]
        is_box = isinstance(self._action_space, spaces.Box)
        is_given = (applied_action.isfinite() if is_box else applied_action >= 0).reshape(applied_action.shape[0], -1)
        is_given = (~is_given).float().sum(dim=1, keepdim=True) == 0
        encoded_action = encode_actions(applied_action, self._action_space)
        action, inner_state = self.module(*readings, self._replace_action(inner_state, encoded_action, is_given))
        if not self._has_max_move:
            return action, inner_state

        last_action = th.where(is_given, encoded_action, move_state[:, :-1])
        has_last_action = is_given | (move_state[:, -1:] > 0)
        low, high = (th.tensor(bound, dtype=th.float32) for bound in (self._action_space.low, self._action_space.high))
        reference = low + (last_action.reshape(action.shape) + 1) / 2 * (high - low)
        max_move, batch_shape = inputs[-1], (-1, *[1] * (action.dim() - 1))
        is_finite = compute_finite_mask([action]).unsqueeze(1)
        limited_action = th.minimum(th.maximum(action, reference - max_move), reference + max_move).clamp(low, high)
        action = th.where((has_last_action & is_finite).reshape(batch_shape), limited_action, action)
        encoded_action = encode_actions(action, self._action_space)
        move_state = th.cat(
            [th.where(is_finite, encoded_action, last_action), (is_finite | has_last_action).float()], dim=1
        )
        return action, th.cat([self._replace_action(inner_state, encoded_action, is_finite), move_state], dim=1)

    def _replace_action(self, state: th.Tensor, encoded_action: th.Tensor, mask: th.Tensor) -> th.Tensor:
        """Return ``state`` with the history's last action replaced in the rows of ``mask``."""
        if (columns := self._action_slice) is None:
            return state
        replaced = th.where(mask, encoded_action, state[:, columns])
        return th.cat([state[:, : columns.start], replaced, state[:, columns.stop :]], dim=1)

    def create_neutral_inputs(self, batch_size: int) -> dict[str, np.ndarray]:
        """Return the additional inputs with which the module acts as ``module`` does."""
        space = self._action_space
        missing_value = np.float32(np.nan) if isinstance(space, spaces.Box) else np.int64(-1)
        inputs = {APPLIED_ACTION_INPUT: np.full((batch_size, *space.shape), missing_value)}
        if self._has_max_move:
            inputs[MAX_MOVE_INPUT] = np.full((batch_size, *space.shape), np.inf, np.float32)
        return inputs

    def bind_inputs(self, model: Any) -> None:
        """In an ONNX ``ModelProto``, make ``applied_action`` optional, and ``max_move`` a constant of infinity."""
        from onnx import helper, numpy_helper

        graph, resolved_name = model.graph, f"{APPLIED_ACTION_INPUT}_or_default"
        neutral_inputs = self.create_neutral_inputs(1)
        missing_action = neutral_inputs[APPLIED_ACTION_INPUT]
        inputs = {value.name: value for value in graph.input}
        if self._has_max_move:
            graph.input.remove(inputs[MAX_MOVE_INPUT])
            graph.initializer.append(numpy_helper.from_array(neutral_inputs[MAX_MOVE_INPUT], MAX_MOVE_INPUT))
        # The constant is broadcast over the batch, so the shapes that the exporter inferred no longer hold.
        del graph.value_info[:]
        for node in graph.node:
            node.input[:] = [resolved_name if name == APPLIED_ACTION_INPUT else name for name in node.input]
        applied_action = inputs[APPLIED_ACTION_INPUT]
        element_type = applied_action.type.tensor_type.elem_type
        applied_action.type.CopyFrom(helper.make_optional_type_proto(applied_action.type))
        graph.input.sort(key=lambda value: value.name == STATE_INPUT)  # the state stays the last input

        def make_branch(name: str, nodes: list[Any]) -> Any:
            return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, element_type, None)])

        def make_constant(name: str, value: np.ndarray) -> Any:
            return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))

        then_branch = make_branch(
            "given_action", [helper.make_node("OptionalGetElement", [APPLIED_ACTION_INPUT], ["given_action"])]
        )
        default_nodes = [
            make_constant("missing_row", missing_action),
            make_constant("action_shape", np.array(missing_action.shape[1:], np.int64)),
            helper.make_node("Shape", [STATE_INPUT], ["batch_shape"], end=1),
            helper.make_node("Concat", ["batch_shape", "action_shape"], ["missing_shape"], axis=0),
            helper.make_node("Expand", ["missing_row", "missing_shape"], ["missing_action"]),
        ]
        else_branch = make_branch("missing_action", default_nodes)
        graph.node.insert(
            0, helper.make_node("If", ["has_action"], [resolved_name], then_branch=then_branch, else_branch=else_branch)
        )
        graph.node.insert(0, helper.make_node("OptionalHasElement", [APPLIED_ACTION_INPUT], ["has_action"]))


def set_max_move(model: Any, max_move: np.ndarray) -> None:
    """Replace the constant that ``bind_inputs`` added."""
    from onnx import numpy_helper

    (constant,) = (tensor for tensor in model.graph.initializer if tensor.name == MAX_MOVE_INPUT)
    constant.CopyFrom(numpy_helper.from_array(max_move.astype(np.float32)[None], MAX_MOVE_INPUT))
