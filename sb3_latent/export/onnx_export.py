"""``export_onnx``: writes one ONNX file that maps raw sensor values to the action."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_latent.export.action_rescaling import RescaledActionModule, invert_rescaling
from sb3_latent.export.applied_action import AppliedActionModule, set_max_move
from sb3_latent.export.model_loader import infer_frame_count, load_model
from sb3_latent.export.normalization_loader import VecNormalizeSource, load_normalization
from sb3_latent.export.policy_module import DeterministicPolicyModule, get_input_name
from sb3_latent.export.stateful_policy_module import STATE_INPUT, STATE_OUTPUT, StatefulPolicyModule, StateLayout
from sb3_latent.export.verification import (
    InferenceFunction,
    InputSampler,
    to_onnx_inputs,
    verify_stateful_export,
    verify_stateless_export,
)
from sb3_latent.export.wrapper_loader import load_wrapper_chains
from sb3_latent.export.wrapper_validation import check_wrappers, get_action_bounds, get_relative_max_move
from sb3_latent.features.base_extractor import find_extractors
from sb3_latent.file_io import PathLike, write_atomically
from sb3_latent.space_utils import Subspaces
from sb3_latent.vec_env.normalization import Normalization
from sb3_latent.vec_env.normalization_tracker import NormalizationTracker
from sb3_latent.vec_env.wrapper_description import WrapperChain
from sb3_latent.vec_env.wrapper_order import check_history_action_size
from sb3_latent.window import NONZERO_START_HINT, find_history, has_nonzero_start

# The oldest versions that torch's exporter supports. onnxruntime reads them from version 1.17.
_OPSET_VERSION = 18
_IR_VERSION = 9
_TRACE_BATCH_SIZE = 3


def export_onnx(
    model: BaseAlgorithm | PathLike,
    path: PathLike,
    *,
    vec_normalize: VecNormalizeSource = None,
    algo: str | None = None,
    stateful: bool | None = None,
    frame_stack: int | None = None,
    external_wrappers: Sequence[str] = (),
) -> None:
    """
    Write the deterministic policy as ONNX, including normalization, the encoder and ``RescaleAction``.

    The input is ``observation``, or one input for each key of a Dict, and the output is ``action``. Both have
    a dynamic batch axis. ``path`` is written only if onnxruntime's actions match those of ``predict()``.
    For a non-finite reading, the action is NaN, or -1 if actions are discrete.

    :param model: A model, its zip, or an RL Zoo run directory. SB3's files contain pickles: use only trusted ones.
    :param path: The output file.
    :param vec_normalize: A ``VecNormalize``, or its file, to override the statistics that the model recorded.
        False declares that observations were not normalized. A stock zip requires one of these, unless a matching
        file is next to it.
    :param algo: The algorithm's name in RL Zoo. Inferred from the zip's policy class if None.
    :param stateful: If True, the file takes one raw reading and ``state``, and returns ``action`` and ``next_state``.
        The state contains the history or frame stack, and a state of zeros starts an episode. Defaults to True for
        a model with a history or a fallback's ``max_move``, and for RecurrentPPO. With either of the first two, the
        optional input ``applied_action`` is the action that the plant received in the previous step.
    :param frame_stack: The number of stacked frames, for a stateful export of a stock zip that does not record it.
    :param external_wrappers: The class names of the wrappers that the caller applies outside the file. Any other
        wrapper that changes actions or observations, and that the file cannot include, raises ValueError.
    """
    onnxruntime = import_onnxruntime()
    if Path(path).suffix.lower() in (".zip", ".pkl", ".pt") or Path(path).is_dir():
        raise ValueError(
            f"path (--out) must be an output file such as policy.onnx, not a model file or a directory, "
            f"got {str(path)!r}."
        )

    model_path = None
    if not isinstance(model, BaseAlgorithm):
        model, model_path = load_model(Path(model), algo)
    if has_nonzero_start(model.action_space):
        raise ValueError(f"model.action_space must have start=0, got {model.action_space}. {NONZERO_START_HINT}")
    normalization = load_normalization(model, model_path, vec_normalize)

    with _override_normalization(model, normalization), write_atomically(path) as temporary_path:
        policy_module = DeterministicPolicyModule(model, normalization)
        external_names = {external_wrappers} if isinstance(external_wrappers, str) else set(external_wrappers)
        chains = load_wrapper_chains(model, model_path, external_names)
        relative_max_move, history = get_relative_max_move(chains), find_history(model.observation_space)
        if stateful is None:
            stateful = bool(policy_module.lstm_state_size or history or frame_stack or relative_max_move)
        elif not stateful and policy_module.lstm_state_size:
            raise ValueError(
                f"stateful must be True or None, since {type(model).__name__} has a hidden state, got {stateful!r}."
            )
        module: Any = policy_module
        layout = None
        if stateful:
            frame_count = frame_stack or infer_frame_count(model, model_path, normalization)
            layout = StateLayout(policy_module.input_subspaces, frame_count)
            module = StatefulPolicyModule(policy_module, layout)
        action_bounds = _resolve_wrappers(model, chains, external_names, normalization, layout)
        full_module = RescaledActionModule(module, model.action_space, action_bounds) if action_bounds else module
        action_space: Any = spaces.Box(*np.array(action_bounds, np.float32)) if action_bounds else model.action_space
        state_size, applied_module = module.state_size if stateful else 0, None
        if stateful and (history or relative_max_move):
            full_module = applied_module = AppliedActionModule(
                full_module, module, action_space, bool(relative_max_move)
            )
            state_size = applied_module.state_size

        sampler = InputSampler(model, normalization, policy_module.mask_size)
        observations = sampler.sample_observations(module.input_subspaces, _TRACE_BATCH_SIZE, layout)
        example_inputs = {**to_onnx_inputs(observations), **sampler.sample_masks(_TRACE_BATCH_SIZE)}
        if stateful:
            example_inputs[STATE_INPUT] = np.zeros((_TRACE_BATCH_SIZE, state_size), np.float32)
        if applied_module is not None:
            example_inputs.update(applied_module.create_neutral_inputs(_TRACE_BATCH_SIZE))
        _export_module(
            full_module, example_inputs, ["action", STATE_OUTPUT] if stateful else ["action"], temporary_path
        )
        metadata = {"channels": json.dumps(_get_channel_names(model, module.input_subspaces))}
        onnx_model = _load_cleaned_model(
            temporary_path, {**metadata, "state_size": str(state_size)} if stateful else metadata
        )
        if applied_module is not None:  # predict() has no limit on moves, so it is set after the verification
            applied_module.bind_inputs(onnx_model)

        session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), providers=["CPUExecutionProvider"])
        run_onnx: InferenceFunction = partial(session.run, None)
        if action_bounds:
            run_onnx = invert_rescaling(run_onnx, model.action_space, action_bounds)
        if layout is not None:
            is_verified = verify_stateful_export(run_onnx, model, normalization, sampler, layout, state_size)
        else:
            is_verified = verify_stateless_export(run_onnx, model, normalization, sampler)
        if not is_verified:
            raise RuntimeError(
                f"The exported policy disagrees with predict(), so {path} was not written. A policy that "
                "overrides predict(), or has NaN weights, cannot be exported."
            )
        if stateful and relative_max_move:
            set_max_move(onnx_model, np.multiply(relative_max_move, action_space.high - action_space.low))
        temporary_path.write_bytes(onnx_model.SerializeToString())


def import_onnxruntime() -> Any:
    """Return the module, or raise ``ImportError`` with the remedy if any package of the export is missing."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise ImportError(
            "export_onnx requires the onnx extra: run pip install '.[onnx]' in the sb3_latent source directory."
        ) from None
    return onnxruntime


def _resolve_wrappers(
    model: BaseAlgorithm,
    chains: list[WrapperChain],
    external_names: set[str],
    normalization: Normalization,
    layout: StateLayout | None,
) -> list[Any] | None:
    """Validate the model's wrappers. Return the ``[low, high]`` of the file's action, or None for the policy's own."""
    for chain in chains:
        check_wrappers(chain, external_names, normalization, layout, bool(find_history(model.observation_space)))
    if layout is not None:
        check_history_action_size(model.observation_space, model.action_space)
    return get_action_bounds(chains, external_names)


def _export_module(
    module: th.nn.Module, example_inputs: dict[str, np.ndarray], output_names: list[str], path: Path
) -> None:
    inputs = tuple(map(th.from_numpy, example_inputs.values()))
    with th.no_grad():  # with gradients, the examples would calibrate an untrained extractor
        module(*inputs)  # extractors initialize their statistics in the first call, which must not be traced
    with _suppress_exporter_output():
        th.onnx.export(
            module, inputs, path, input_names=list(example_inputs), output_names=output_names, dynamo=True,
            opset_version=_OPSET_VERSION, external_data=False, verbose=False,
            dynamic_shapes=(({0: th.export.Dim("batch")},) * len(inputs),),
        )  # fmt: skip


def _get_channel_names(model: BaseAlgorithm, subspaces: Subspaces) -> list[str]:
    """Return a name for each non-image input channel: the encoder's column name, or else ``input_name[index]``."""
    default_channel_names = [
        f"{get_input_name(key)}[{index}]"
        for key, subspace in subspaces.items()
        if not is_image_space(subspace)
        for index in range(int(np.prod(subspace.shape or ())))
    ]
    for extractor in find_extractors(model.policy):
        columns, frame_count = extractor.spec.encoder.columns or (), extractor.spec.frame_count
        for names in (columns, tuple(dict.fromkeys(columns)) if frame_count > 1 else ()):
            if len(names) == len(default_channel_names):
                return list(names)
    return default_channel_names


@contextmanager
def _override_normalization(model: BaseAlgorithm, normalization: Normalization) -> Iterator[None]:
    """Temporarily make the model's extractors invert ``normalization``, which the exported graph applies."""
    extractors = find_extractors(model.policy) if normalization.stages else []
    original_trackers = [extractor.tracker for extractor in extractors]
    for extractor in extractors:
        extractor.tracker = NormalizationTracker(normalization)
    try:
        yield
    finally:
        for extractor, tracker in zip(extractors, original_trackers, strict=True):
            extractor.tracker = tracker


def _load_cleaned_model(path: Path, metadata: dict[str, str]) -> Any:
    """Lower the IR version, store ``metadata``, and remove the exporter's source paths and stack traces."""
    import onnx

    model = onnx.load(path)
    model.ir_version = _IR_VERSION
    for proto in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        del proto.metadata_props[:]
    onnx.helper.set_model_props(model, metadata)
    return model


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    original_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(original_level)
