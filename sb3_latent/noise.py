"""Stored environment specs, such as those in Minari datasets, import the noise wrapper from this module."""

from sb3_latent.sensors.noise import GaussianNoiseWrapper

__all__ = ["GaussianNoiseWrapper"]
