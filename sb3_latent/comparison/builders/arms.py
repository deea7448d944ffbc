"""Parsing of arm names, and the ``policy_kwargs`` that each arm selects."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_latent.comparison.controls import IMAGE_OPTIONS, LatentOnlyExtractor, ScaledExtractor, UntrainedExtractor
from sb3_latent.encoder import Encoder
from sb3_latent.extractor import LatentAugmentedExtractor
from sb3_latent.pretraining.autoencoder.recipes import DEFAULT_RECIPE
from sb3_latent.pretraining.observer.fit import OBSERVER

BASELINE, ROUNDS = "baseline", "rounds"
ARM_SYNTAX = (
    "baseline, latent, rounds, paper, paper:SIZE, an encoder file, untrained, scaled, latent-only, "
    "latent-only:ENCODER_ARM, a hyperparameter file (FILE.yml), or FILE.yml:ARM"
)
_CONTROL_EXTRACTORS = {"untrained": UntrainedExtractor, "scaled": ScaledExtractor}


@dataclass(frozen=True)
class Arm:
    """
    :param conf_file: The hyperparameter file in the arm's name, if any.
    :param keeps_extractor: Whether to use the extractor that ``conf_file`` specifies instead of replacing it.
    :param extractor_class: None for the baseline and if ``keeps_extractor`` is True.
    :param learns_in_rounds: Whether ``pretrain_policy``'s method replaces the model and its settings.
    """

    name: str
    conf_file: str | None = None
    keeps_extractor: bool = False
    extractor_class: type[BaseFeaturesExtractor] | None = None
    extractor_kwargs: dict[str, Any] = field(default_factory=dict)
    learns_in_rounds: bool = False

    @staticmethod
    def parse(name: str) -> "Arm":
        conf_file, variant = split_arm_name(name)
        if variant is None or variant == BASELINE:
            return Arm(name, conf_file, keeps_extractor=variant is None)
        if variant == ROUNDS:
            return Arm(name, conf_file, keeps_extractor=True, learns_in_rounds=True)
        if variant in _CONTROL_EXTRACTORS:
            return Arm(name, conf_file, extractor_class=_CONTROL_EXTRACTORS[variant])
        if match := re.fullmatch(r"latent-only(?::(.+))?", variant):
            return Arm(name, conf_file, False, LatentOnlyExtractor, _parse_encoder_kwargs(match[1] or "latent"))
        return Arm(name, conf_file, False, LatentAugmentedExtractor, _parse_encoder_kwargs(variant))

    def build_policy_kwargs(self, base_kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of ``base_kwargs`` with this arm's extractor. A third-party extractor is never replaced."""
        kwargs = dict(base_kwargs)
        base_class = kwargs.pop("features_extractor_class", LatentAugmentedExtractor)
        is_third_party = not issubclass(base_class, LatentAugmentedExtractor)
        if self.keeps_extractor or (self.extractor_class is None and is_third_party):
            return dict(base_kwargs)
        if is_third_party:
            raise ValueError(
                f"Arm {self.name!r} would replace features_extractor_class={base_class.__name__}, so the arms would "
                "differ in more than the latent. Remove it from policy_kwargs, or compare two hyperparameter files."
            )
        options = kwargs.pop("features_extractor_kwargs", None) or {}
        image_options = {key: options[key] for key in options.keys() & IMAGE_OPTIONS}
        if self.extractor_class is None:
            return {**kwargs, "features_extractor_kwargs": image_options} if image_options else kwargs
        # Options such as limits are specific to a recipe, so they are kept only if the arm uses the same encoder.
        base_encoder = None if options.get("encoder") in (DEFAULT_RECIPE, OBSERVER) else options.get("encoder")
        if base_encoder != self.extractor_kwargs.get("encoder"):
            options = image_options
        options = {**options, **self.extractor_kwargs}
        return {**kwargs, "features_extractor_class": self.extractor_class, "features_extractor_kwargs": options}


def split_arm_name(name: str) -> tuple[str | None, str | None]:
    """Return the hyperparameter file and the variant. Either can be absent."""
    match = re.fullmatch(r"(.+\.(?:ya?ml|py))(?::(.+))?", name)
    return (match[1], match[2]) if match else (None, name)


def _parse_encoder_kwargs(variant: str) -> dict[str, Any]:
    if variant == "latent":
        return {}
    if match := re.fullmatch(r"paper(?::([1-9]\d*))?", variant):
        return {"encoder": "paper", "latent_dim": int(match[1] or 4)}
    if Path(variant).is_file():
        return {"encoder": Encoder.load(variant)}
    raise ValueError(f"arms contains {variant!r}, which is neither an arm nor a file. Expected one of: {ARM_SYNTAX}.")
