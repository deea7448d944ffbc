"""A frozen, pretrained latent beside the raw observation, for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_latent.comparison.compare import compare as compare
    from sb3_latent.data.readers.loaders import load_states as load_states
    from sb3_latent.data.readers.loaders import load_transitions as load_transitions
    from sb3_latent.data.transitions import Transitions as Transitions
    from sb3_latent.encoder import Encoder as Encoder
    from sb3_latent.export.onnx_export import export_onnx as export_onnx
    from sb3_latent.extractor import LatentAugmentedExtractor as LatentAugmentedExtractor
    from sb3_latent.pretraining.pretrain import pretrain_encoder as pretrain_encoder
    from sb3_latent.sensors.fallback import FallbackControllerWrapper as FallbackControllerWrapper
    from sb3_latent.sensors.faults import SensorFaultWrapper as SensorFaultWrapper
    from sb3_latent.sensors.history import SensorHistoryWrapper as SensorHistoryWrapper
    from sb3_latent.sensors.noise import GaussianNoiseWrapper as GaussianNoiseWrapper
    from sb3_latent.surrogate.pretrain import pretrain_policy as pretrain_policy

# Each name is imported on first use, so that a program loads only the libraries that it needs.
_MODULE_BY_NAME = {
    "Encoder": "encoder",
    "FallbackControllerWrapper": "sensors.fallback",
    "GaussianNoiseWrapper": "sensors.noise",
    "LatentAugmentedExtractor": "extractor",
    "SensorFaultWrapper": "sensors.faults",
    "SensorHistoryWrapper": "sensors.history",
    "Transitions": "data.transitions",
    "compare": "comparison.compare",
    "export_onnx": "export.onnx_export",
    "load_states": "data.readers.loaders",
    "load_transitions": "data.readers.loaders",
    "pretrain_encoder": "pretraining.pretrain",
    "pretrain_policy": "surrogate.pretrain",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
