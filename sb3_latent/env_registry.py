"""Lookup of Gymnasium environments by id."""

import difflib
from collections.abc import Collection, Sequence
from importlib import import_module

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec


def check_name(kind: str, name: str, valid_names: Collection[str]) -> None:
    if name not in valid_names:
        matches = difflib.get_close_matches(name, valid_names, n=3)
        raise ValueError(
            f"Unknown {kind} {name!r}. " + (f"Did you mean one of {matches}?" if matches else _format_hint(valid_names))
        )


def _format_hint(valid_names: Collection[str]) -> str:
    return (
        f"Expected one of {sorted(valid_names)}."
        if len(valid_names) < 20
        else "Add the module that registers it to --gym-packages."
    )


def import_packages(packages: Sequence[str]) -> None:
    if isinstance(packages, str):
        raise ValueError(f"gym_packages must be a list of modules, such as [{packages!r}], got {packages!r}.")
    for package in packages:
        import_module(package)


def find_env(env_id: str, gym_packages: Sequence[str] = ()) -> EnvSpec:
    """:param env_id: Environment id, or ``package:id`` to import the package that registers it."""
    *id_packages, env_id = env_id.split(":", 1)
    import_packages([*gym_packages, *id_packages])
    if env_id not in gym.registry:
        import_module("rl_zoo3.import_envs")  # Zoo registers additional environments
    check_name("environment", env_id, gym.registry)
    return gym.spec(env_id)
