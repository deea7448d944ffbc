"""The code that runs in a worker process."""

import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol

import cloudpickle
import gymnasium as gym
import torch as th
from gymnasium.envs.registration import load_env_creator
from stable_baselines3 import A2C

_MIN_HEARTBEAT_INTERVAL = 0.25  # seconds


class Job(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, temporary_directory: str, report_progress: Callable[[], None]) -> dict[str, Any]:
        """Return the job's result. Call ``report_progress`` regularly to avoid the timeout."""


@dataclass(frozen=True)
class EnvRegistrations:
    """The driver's Gymnasium registry, for workers, which do not run the user's script."""

    packages: tuple[str, ...]
    pickled_specs: tuple[bytes, ...]
    env_id: str

    @staticmethod
    def from_current_process(packages: Sequence[str], env_id: str) -> "EnvRegistrations":
        pickled_specs = []
        for spec in gym.registry.values():
            with suppress(Exception):  # skip unpicklable specs; a run that needs one reports the error
                pickled_specs.append(cloudpickle.dumps(spec))
        return EnvRegistrations(tuple(packages), tuple(pickled_specs), env_id)


@cache
def _prepare_worker(registrations: EnvRegistrations) -> None:
    """Register the environments, and trigger lazy imports and initialization before any job is timed."""
    th.set_num_threads(1)
    th.set_flush_denormal(True)  # Adam's moments for dead units decay into denormals, which are slow
    A2C("MlpPolicy", gym.make("CartPole-v1"), device="cpu").learn(5)
    for package in registrations.packages:
        import_module(package)
    for pickled_spec in registrations.pickled_specs:
        with suppress(Exception):
            spec = cloudpickle.loads(pickled_spec)
            gym.registry[spec.id] = spec
    if isinstance(entry_point := getattr(gym.registry.get(registrations.env_id), "entry_point", None), str):
        load_env_creator(entry_point)


def execute_job(job: Job, registrations: EnvRegistrations, send_heartbeat: Callable[[], Any]) -> dict[str, Any]:
    """Return the result of ``job``, or ``{"error": traceback}`` if it raises an exception."""
    last_heartbeat_time = -float("inf")

    def report_progress() -> None:
        nonlocal last_heartbeat_time
        if (now := time.monotonic()) - last_heartbeat_time > _MIN_HEARTBEAT_INTERVAL:
            last_heartbeat_time = now
            send_heartbeat()

    try:
        _prepare_worker(registrations)
        report_progress()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
            return job(temporary_directory, report_progress)
    except (Exception, SystemExit):
        return {"error": traceback.format_exc()}
