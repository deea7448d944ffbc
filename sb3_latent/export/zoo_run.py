"""Reads the configuration of the RL Zoo run that saved a model."""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from sb3_latent.vec_env.wrapper_description import WrapperChain, WrapperInfo, describe_wrapper_class


class _ConfigLoader(yaml.BaseLoader):
    """Loads scalars as strings and ignores Python tags, except that a class becomes its dotted name."""


_ConfigLoader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: name)


def read_zoo_hyperparams(model_path: Path) -> dict[str, Any] | None:
    """Return the hyperparameters, as strings, of the RL Zoo run that saved ``model_path``, or None for another zip."""
    config_paths = [path for path in model_path.parent.glob("*/config.yml") if path.with_name("args.yml").is_file()]
    if len(config_paths) != 1:
        return None
    if not re.fullmatch(rf"{re.escape(config_paths[0].parent.name)}|best_model|rl_model_\d+_steps", model_path.stem):
        return None
    return dict(*yaml.load(config_paths[0].read_text(), Loader=_ConfigLoader))  # an OrderedDict: a list of pairs


def describe_zoo_wrappers(hyperparams: dict[str, Any]) -> WrapperChain:
    """Describe the classes in ``env_wrapper`` and ``vec_env_wrapper``, without constructing an environment."""
    paths = []
    for key in ("env_wrapper", "vec_env_wrapper"):
        entries = hyperparams.get(key, "null")
        for entry in entries if isinstance(entries, list) else [entries]:
            paths += list(entry) if isinstance(entry, dict) else [entry]  # a dict maps the name to its kwargs
    return [wrapper for path in paths if path != "null" for wrapper in _describe_wrapper_path(path)]


def _describe_wrapper_path(path: str) -> WrapperChain:
    try:
        wrapper_class = resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        wrapper_class = None
    if isinstance(wrapper_class, type):
        return describe_wrapper_class(wrapper_class)
    return [WrapperInfo(path.rpartition(".")[2], "other", changes_actions=True, changes_observations=True)]
