"""An extractor's arguments, and the immutable spec that they resolve to."""

import json
import os
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from sb3_latent.data.bounds import Limits, NoiseStd
from sb3_latent.encoder import Encoder
from sb3_latent.features.channel_scaling import ChannelScaling
from sb3_latent.file_io import PathLike, compute_digest
from sb3_latent.pretraining.pretrain import RECIPE_NAMES


@dataclass(frozen=True)
class ExtractorArguments:
    """The arguments of ``LatentAugmentedExtractor`` that select its encoder."""

    encoder: str | Encoder | PathLike | None = None
    latent_dim: int | None = None
    limits: Limits | None = None
    noise_std: NoiseStd | None = None
    rollout_steps: int | None = None

    def __post_init__(self) -> None:
        step_count = self.rollout_steps
        if step_count is not None and (not isinstance(step_count, Integral) or int(step_count) < 0):
            raise ValueError(f"rollout_steps must be a whole number of steps, got {step_count!r}.")

    @property
    def names_recipe(self) -> bool:
        return self.encoder is None or (isinstance(self.encoder, str) and self.encoder in RECIPE_NAMES)

    def to_kwargs(self) -> dict[str, Any]:
        """Return the arguments that are not None, so that a new parameter does not change a stored request."""
        kwargs = {
            "encoder": self.encoder,
            "latent_dim": self.latent_dim,
            "limits": self.limits,
            "noise_std": self.noise_std,
            "rollout_steps": self.rollout_steps,
        }
        return {name: value for name, value in kwargs.items() if value is not None}

    def to_request(self) -> dict[str, Any]:
        """Return ``to_kwargs()`` in JSON types, with a digest in place of an ``Encoder``."""
        return json.loads(json.dumps(self.to_kwargs(), default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Encoder):
        return compute_digest(value.to_record()["weights"])
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()


@dataclass(frozen=True)
class ExtractorSpec:
    """
    The complete definition of an extractor's transform. Models, bare policies and pickled extractors store it.

    :param encoder: Reads the subspaces ``keys`` of the extractor's space, flattened and concatenated.
    :param physical_units: The encoder reads the environment's units, so the extractor inverts any normalization.
        If False, the encoder reads observations as the policy receives them.
    :param frame_count: If above 1, the observation is a frame stack, whose padding is replaced before encoding.
    :param visible_row_count: The number of newest history rows that the agent receives. None passes all inputs.
    :param passthrough_keys: The vector subspaces of a Dict that the agent receives and the encoder does not read.
    :param scaling: The scaling of the observation that the agent receives. None passes it unchanged.
    :param needs_calibration: The policy is untrained, so a ``Calibrator`` may still change ``scaling``.
    :param from_bounds: The encoder was built from declared bounds alone, so calibration rescales it too.
    :param rollout_steps: If positive, the encoder is a placeholder until this many steps have been collected to fit it.
    """

    encoder: Encoder
    keys: tuple[Any, ...]
    physical_units: bool
    frame_count: int = 1
    visible_row_count: int | None = None
    passthrough_keys: tuple[str, ...] = ()
    scaling: ChannelScaling | None = None
    needs_calibration: bool = False
    from_bounds: bool = False
    rollout_steps: int = 0

    @property
    def visible_width(self) -> int:
        """The number of encoder inputs that the agent also receives directly."""
        window = self.encoder.window
        return (
            window.row_width * self.visible_row_count if window and self.visible_row_count else self.encoder.input_dim
        )

    def to_record(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.to_record(),
            "keys": list(self.keys),
            "physical_units": self.physical_units,
            "frames": self.frame_count,
            "shown_rows": self.visible_row_count,
            "passed_keys": list(self.passthrough_keys),
            "scaling": self.scaling and self.scaling.to_record(),
            "needs_calibration": self.needs_calibration,
            "from_bounds": self.from_bounds,
            "rollout_steps": int(self.rollout_steps),
        }

    @staticmethod
    def from_record(record: dict[str, Any]) -> "ExtractorSpec":
        return ExtractorSpec(
            encoder=Encoder.from_record(record["encoder"]),
            keys=tuple(record["keys"]),
            physical_units=record["physical_units"],
            frame_count=record["frames"],
            visible_row_count=record["shown_rows"],
            passthrough_keys=tuple(record["passed_keys"]),
            scaling=record["scaling"] and ChannelScaling.from_record(record["scaling"]),
            needs_calibration=record.get("needs_calibration", False),  # a model of version 2 may have been trained
            from_bounds=record["from_bounds"],
            rollout_steps=record["rollout_steps"],
        )
