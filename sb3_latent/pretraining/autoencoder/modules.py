"""Trainable torch modules for the encoders and the decoder."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from torch import nn

from sb3_latent.networks import Weights, encode_gentle, encode_multiscale, encode_smooth, run_dense_layers
from sb3_latent.pretraining.autoencoder.initialization import GENTLE_AMPLITUDE
from sb3_latent.pretraining.autoencoder.losses import (
    compute_dense_penalty,
    compute_gentle_penalty,
    compute_multiscale_penalty,
    compute_smooth_penalty,
)


class TrainableNetwork(nn.Module, ABC):
    """The trainable counterpart of the function ``NETWORKS[network_name]``."""

    network_name: str

    @abstractmethod
    def get_weights(self) -> Weights:
        """Return the ``weights`` argument of ``NETWORKS[network_name]``."""

    @abstractmethod
    def encode(self, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return the latent and its contractive penalty."""


class DenseNetwork(TrainableNetwork):
    """A multilayer perceptron with ReLU activations, initialized like ``nn.Linear``."""

    network_name = "dense"

    def __init__(self, layer_sizes: list[int], generator: th.Generator) -> None:
        super().__init__()
        for layer, (fan_in, fan_out) in enumerate(pairwise(layer_sizes)):
            for name, shape in (("weight", (fan_in, fan_out)), ("bias", (fan_out,))):
                values = th.empty(shape, dtype=th.float32, device="cpu").uniform_(-1, 1, generator=generator)
                self.register_parameter(f"{name}{layer}", nn.Parameter(values * fan_in**-0.5))
        self._weights = dict(self.named_parameters())

    def get_weights(self) -> Weights:
        return self._weights

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return run_dense_layers(self._weights, inputs)[-1]

    def encode(self, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        layer_outputs = run_dense_layers(self._weights, states)
        return layer_outputs[-1], compute_dense_penalty(self._weights, layer_outputs)


class _ArctanNetwork(TrainableNetwork):
    """Each hidden unit learns an offset, and a gain relative to its initial weights. All other tensors are constant."""

    def __init__(self, **initial_weights: ArrayLike) -> None:
        super().__init__()
        for name, values in initial_weights.items():
            self.register_buffer(name, th.tensor(values, dtype=th.float32, device="cpu"))
        self.log_gain = nn.Parameter(th.zeros_like(self.get_buffer("bias0")))
        self.offset = nn.Parameter(th.zeros_like(self.log_gain))

    def get_weights(self) -> Weights:
        initial_weights, gain = dict(self.named_buffers()), self.log_gain.exp()
        return {
            **initial_weights,
            "weight0": initial_weights["weight0"] * gain,
            "bias0": th.addcmul(self.offset, initial_weights["bias0"], gain),
        }


class GentleNetwork(_ArctanNetwork):
    network_name = "gentle"

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__(weight0=weight, bias0=bias, amplitude=GENTLE_AMPLITUDE)

    def encode(self, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        weights = self.get_weights()
        (latent,) = encode_gentle(weights, states)
        return latent, compute_gentle_penalty(weights, latent)


class MultiscaleNetwork(_ArctanNetwork):
    network_name = "multiscale"

    def __init__(self, weight: np.ndarray, bias: np.ndarray, fourier_weight: np.ndarray, phase: np.ndarray) -> None:
        # Without centering, the absolute values would all be positive and act as one large bias.
        super().__init__(weight0=weight, bias0=bias, centre=0.7, weight1=fourier_weight, bias1=phase, amplitude=0.6)

    def encode(self, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        weights = self.get_weights()
        blocks = encode_multiscale(weights, states)
        return th.cat(blocks, dim=1), compute_multiscale_penalty(weights, blocks[0])


class SmoothNetwork(_ArctanNetwork):
    network_name = "smooth"

    def encode(self, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        weights = self.get_weights()
        blocks = encode_smooth(weights, states)
        return th.cat(blocks, dim=1), compute_smooth_penalty(weights, blocks[0] / weights["unit_amplitudes"])
