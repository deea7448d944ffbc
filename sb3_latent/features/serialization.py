"""The versioned record of an extractor, which state dicts and pickles store beside the encoder's weight buffers."""

import json
from collections.abc import Mapping
from typing import Any

import torch as th

from sb3_latent.features.spec import ExtractorSpec
from sb3_latent.file_io import check_version
from sb3_latent.vec_env.normalization import Normalization

FORMAT_VERSION = 3
WEIGHT_PREFIX = "encoder_"
RECORD_KEY = "spec"


def create_record(spec: ExtractorSpec, normalization: Normalization) -> dict[str, Any]:
    """Return the spec and the statistics in JSON types. The encoder's weights are listed by name only."""
    spec_record = spec.to_record()
    spec_record["encoder"]["weights"] = list(spec.encoder.weights)
    return {"version": FORMAT_VERSION, "spec": spec_record, "normalization": normalization.to_record()}


def parse_record(record: dict[str, Any], weights: Mapping[str, th.Tensor]) -> tuple[ExtractorSpec, Normalization]:
    check_version("This model", record["version"], FORMAT_VERSION)
    encoder_record = record["spec"]["encoder"]
    encoder_record = {**encoder_record, "weights": {name: weights[name].numpy() for name in encoder_record["weights"]}}
    spec = ExtractorSpec.from_record({**record["spec"], "encoder": encoder_record})
    return spec, Normalization.from_record(record["normalization"])


def encode_record(record: dict[str, Any]) -> th.Tensor:
    """Return the record as JSON bytes, because tools expect every entry of a state dict to be a tensor."""
    return th.frombuffer(bytearray(json.dumps(record).encode()), dtype=th.uint8)


def decode_record(tensor: th.Tensor) -> dict[str, Any]:
    return json.loads(tensor.round().to("cpu", th.uint8).numpy().tobytes())


def select_encoder_weights(tensors: Mapping[str, Any], prefix: str = "") -> dict[str, th.Tensor]:
    """Return the encoder's weights from a state dict or from a module's buffers."""
    prefix += WEIGHT_PREFIX
    return {key.removeprefix(prefix): tensor.cpu() for key, tensor in tensors.items() if key.startswith(prefix)}
