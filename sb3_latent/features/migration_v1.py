"""Migration of models and policies of format version 1."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_latent.encoder import Encoder
from sb3_latent.features.encoder_factory import create_spec
from sb3_latent.features.observation_layout import ObservationLayout
from sb3_latent.features.spec import ExtractorArguments, ExtractorSpec
from sb3_latent.space_utils import Subspaces, get_flat_sizes
from sb3_latent.vec_env.normalization import Normalization, NormalizerStatistics

STATISTICS_KEY = "input_stats"


def find_spec(model_record: dict[str, Any], arguments: ExtractorArguments, subspaces: Subspaces) -> ExtractorSpec:
    """Return a spec with the stored dimensions. The state dict supplies the weights and the units afterwards."""
    requested_encoder = arguments.encoder
    name = requested_encoder and str(requested_encoder)
    if isinstance(requested_encoder, Encoder):
        fields = ("network", "validation_loss", "columns", "env_steps", "input_dim", "latent_dim")
        name = "Encoder(" + ", ".join(f"{field}={getattr(requested_encoder, field)!r}" for field in fields) + ")"
    key = repr((name, arguments.latent_dim, _to_tuples(arguments.limits), _to_tuples(arguments.noise_std)))
    if encoder_record := model_record.get("encoders", {}).get(key):
        return ExtractorSpec(Encoder.from_record(encoder_record), tuple(subspaces), physical_units=False)
    # Bare policies and nested extractors stored no record, and ignored VecEnv wrappers.
    arguments = replace(arguments, encoder=requested_encoder or "multiscale")
    return create_spec(arguments, ObservationLayout(subspaces, subspaces), max_steps=0)


def _to_tuples(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_to_tuples, value)) if isinstance(value, list | tuple) else value


def parse_state(
    initial_spec: ExtractorSpec, weights: dict[str, th.Tensor], statistics: th.Tensor | None, subspaces: Subspaces
) -> tuple[ExtractorSpec, Normalization]:
    """:param statistics: The mean and std by channel, which only an encoder in physical units stored."""
    network = "multiscale" if "centre" in weights else "gentle" if "amplitude" in weights else "dense"
    encoder = Encoder(network, weights)
    if (network, encoder.input_dim) == (initial_spec.encoder.network, initial_spec.encoder.input_dim):
        encoder = replace(initial_spec.encoder, weights=weights, fitted_range=None)
    moments = {}
    if statistics is not None:
        blocks = statistics.cpu().double().split(get_flat_sizes(subspaces), dim=1)
        for (key, subspace), (mean, std) in zip(subspaces.items(), blocks, strict=True):
            if isinstance(subspace, spaces.Box) and (mean.any() or (std != 1).any()):
                moments[key] = (mean.numpy().reshape(subspace.shape), std.square().numpy().reshape(subspace.shape))
    stages = (NormalizerStatistics(moments, 0.0, np.inf),) if moments else ()
    return ExtractorSpec(encoder, initial_spec.keys, statistics is not None), Normalization(stages, is_partial=True)
