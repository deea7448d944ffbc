"""The frozen encoder and its file format."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_latent.file_io import NewerFormatError, PathLike, check_version, write_json
from sb3_latent.networks import NETWORKS, Weights, compute_estimates
from sb3_latent.window import Window

FORMAT = "sb3_latent.Encoder"
FORMAT_VERSION = 3
# If an input's center times its weight exceeds this, a float32 product loses the input's variation to rounding.
# The center is then stored as the weight "offset", which is subtracted before the first layer.
MAX_FOLDED_OFFSET = 100.0

Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Encoder:
    """
    A pretrained map from states to latents. Make one with ``pretrain_encoder`` or ``Encoder.load``.

    Encoders are values: two with the same contents are equal.

    :param network: The architecture, a key of ``sb3_latent.networks.NETWORKS``.
    :param weights: The network's tensors, with any input scaling folded in.
    :param validation_loss: The pretraining loss of these weights on held-out states.
    :param columns: The channels' names, if the states had any.
    :param env_steps: How many environment steps were spent to collect the states.
    :param fitted_range: Each channel's lowest and highest value in pretraining, or None where that is not known.
    :param window: The history that an observer reads. ``columns`` and ``fitted_range`` then describe one reading.
    """

    network: str
    weights: Weights = field(repr=False)
    validation_loss: float | None = None
    columns: tuple[str, ...] | None = None
    env_steps: int = 0
    fitted_range: tuple[Range | None, ...] | None = field(default=None, repr=False)
    window: Window | None = field(default=None, repr=False)
    input_dim: int = field(init=False)
    latent_dim: int = field(init=False)

    def __post_init__(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.weights.values()):
            raise ValueError("An encoder's weights must be finite.")
        object.__setattr__(self, "input_dim", len(self.weights["weight0"]))
        object.__setattr__(self, "latent_dim", self(th.zeros(self.input_dim)).numel())
        channel_count = self.window.readings if self.window else self.input_dim
        for name, values in {"columns": self.columns, "fitted_range": self.fitted_range}.items():
            if values is not None and len(values) != channel_count:
                raise ValueError(
                    f"{name} has {len(values)} entries, expected one for each of {channel_count} channels."
                )

    def __call__(self, states: ArrayLike | th.Tensor) -> th.Tensor:
        """Encode states of shape ``(..., input_dim)``, given in the units that the encoder was trained in."""
        batch = self._to_batch(states)
        weights = {name: tensor.to(batch.device) for name, tensor in self.weights.items()}
        latent = th.cat(NETWORKS[self.network](weights, batch.reshape(-1, self.input_dim)), dim=1)
        return latent.reshape(*batch.shape[:-1], latent.shape[1])

    def _to_batch(self, states: ArrayLike | th.Tensor) -> th.Tensor:
        batch = th.as_tensor(states, dtype=th.float32)
        if batch.shape[-1:] != (self.input_dim,):
            raise ValueError(f"The encoder reads {self.input_dim} channels, but the states have shape {batch.shape}.")
        return batch

    def estimate(self, histories: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return an observer's estimate of each channel, and of its change in a step, in the channel's own units."""
        if self.window is None:
            raise ValueError("Only an observer estimates the state. Pretrain one on a SensorHistoryWrapper.")
        batch = self._to_batch(histories)
        center, scale = self.weights["to_units"]
        values = (
            center + scale * compute_estimates(self.weights, batch.reshape(-1, self.input_dim).cpu())[:, : len(center)]
        )
        levels, rates, _, drifts = np.split(values.reshape(*batch.shape[:-1], -1).numpy(), 4, axis=-1)
        if "angles" in self.weights:  # an angle's rate is estimated more accurately than its cosine's and sine's
            cosines, sines = np.split(self.weights["angles"].argmax(dim=0).numpy(), 2)
            angular_rates = drifts[..., cosines]
            rates[..., cosines], rates[..., sines] = (
                -levels[..., sines] * angular_rates,
                levels[..., cosines] * angular_rates,
            )
        return levels, rates

    def with_input_transform(
        self, channels: ArrayLike, gain: ArrayLike = 1.0, center: ArrayLike | None = None, target: ArrayLike = 0.0
    ) -> "Encoder":
        """
        Return this autoencoder for other inputs, with the affine transform folded into its first layer.

        Each present channel becomes its ``target`` plus the sum of ``(input - center) * gain`` over its new inputs.

        :param channels: For each new input, the present channel that it contributes to.
            With several rows, and as many in ``gain``, each input contributes to several channels.
        :param center: If None, the inputs have the units of their channels, and ``target`` is ignored.
        """
        channel_indices = np.atleast_2d(channels)
        weights = dict(self.weights)
        offset = weights.pop("offset", th.zeros(self.input_dim)).double().numpy()
        if center is None:
            center, target = offset[channel_indices[0]], offset
        present_weight = weights["weight0"].double().numpy()
        gains = np.broadcast_to(gain, channel_indices.shape)[..., None]
        weight = (present_weight[channel_indices] * gains).sum(axis=0)
        centers = np.resize(np.asarray(center, float), len(weight))
        # The paper's network has no offset.
        is_large = (np.abs(centers) * np.abs(weight).max(axis=1) > MAX_FOLDED_OFFSET) & (self.network != "dense")
        new_offset = np.where(is_large, centers, 0).astype(np.float32)
        bias = weights["bias0"].numpy() + (target - offset) @ present_weight - (centers - new_offset) @ weight
        weights.update(weight0=th.from_numpy(weight).float(), bias0=th.from_numpy(bias).float())
        if is_large.any():
            weights["offset"] = th.from_numpy(new_offset)
        columns = self.columns and tuple(self.columns[index] for index in channel_indices[0])
        ranges = self.fitted_range and tuple(self.fitted_range[index] for index in channel_indices[0])
        return replace(self, weights=weights, columns=columns, fitted_range=ranges)

    def get_channel_name(self, index: int) -> str:
        return self.columns[index] if self.columns else f"channel {index}"

    def save(self, path: PathLike) -> None:
        """Write the encoder as JSON. The write is atomic."""
        write_json(path, self.to_record())

    @staticmethod
    def load(path: PathLike) -> "Encoder":
        """Read a file that ``save`` wrote. Nothing in it is unpickled or run."""
        try:
            return Encoder.from_record(json.loads(Path(path).read_bytes()))
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise ValueError(
                f"{path} is truncated, damaged or not an encoder file ({type(error).__name__}: {error}). "
                "Name a file written by Encoder.save() or `sb3-latent pretrain`."
            ) from error

    def to_record(self) -> dict[str, Any]:
        """Return the stored form, in JSON types."""
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "network": self.network,
            "validation_loss": self.validation_loss,
            "columns": self.columns and list(self.columns),
            "env_steps": self.env_steps,
            "fitted_range": self.fitted_range and [bounds and list(bounds) for bounds in self.fitted_range],
            "window": self.window and self.window.to_record(),
            "weights": {name: tensor.tolist() for name, tensor in self.weights.items()},
        }

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Encoder":
        if record.get("format") != FORMAT:
            raise ValueError(f"format is {record.get('format')!r}, expected {FORMAT!r}")
        check_version("This encoder", record["version"], FORMAT_VERSION)
        weights = {name: th.from_numpy(np.array(values, np.float32)) for name, values in record["weights"].items()}
        columns = record["columns"] and tuple(record["columns"])
        ranges = record.get("fitted_range")  # version 1 has none
        ranges = ranges and tuple(bounds and tuple(bounds) for bounds in ranges)
        window = Window.from_record(record["window"]) if record.get("window") else None
        return Encoder(
            record["network"], weights, record["validation_loss"], columns, record["env_steps"], ranges, window
        )

    def __eq__(self, other: object) -> bool:  # SB3's load() compares policy_kwargs
        return isinstance(other, Encoder) and self.to_record() == other.to_record()

    def __reduce__(self) -> tuple[Any, ...]:  # SB3 pickles policy_kwargs: give it the versioned form
        return Encoder.from_record, (self.to_record(),)
