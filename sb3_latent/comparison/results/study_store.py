"""A study's directory: the manifest ``study.json`` and the result of each run."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sb3_latent.comparison.builders.fingerprint import are_traces_close
from sb3_latent.comparison.jobs.training_job import RunResult
from sb3_latent.export.checkpoint import MODEL_FILE
from sb3_latent.file_io import PathLike, check_version, compute_digest, write_atomically, write_json

FORMAT_VERSION = 2  # in version 1, runs with consecutive seeds shared episodes
_ARRAY_KEYS = ("timesteps", "results", "ep_lengths")  # the layout of SB3's EvalCallback


@contextmanager
def lock_study_directory(directory: PathLike) -> Iterator[None]:
    """Hold an exclusive lock on ``directory``. The operating system releases it if this process is killed."""
    path = Path(directory)
    if not (path / "study.json").exists() and any(not child.name.startswith(".") for child in path.glob("*")):
        raise ValueError(
            f"out must be a new or empty directory or an existing study, got '{directory}', which contains other "
            "files that the report could overwrite."
        )
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"out='{directory}' is in use by another comparison. Wait for it to finish, or use another directory."
        ) from None
    with lock:
        yield


@contextmanager
def _wrap_read_errors(path: Path, hint: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is corrupt ({type(error).__name__}: {error}). {hint}") from error


def read_manifest(directory: PathLike) -> dict[str, Any] | None:
    """Return the contents of ``study.json``, or None if it does not exist."""
    if not (path := Path(directory, "study.json")).exists():
        return None
    with _wrap_read_errors(path, "Restore it, or use a new directory."):
        manifest = json.loads(path.read_bytes())
        version, _, _ = int(manifest["version"]), manifest["task"]["algo"], manifest["arms"].keys()
    check_version(str(directory), version, FORMAT_VERSION)
    return manifest


class Study:
    """
    Open ``directory`` with the given settings. They may add arms, and must match the settings of all finished runs.

    :param task: The settings that all arms share, including ``algo`` and ``env``.
    :param arms: Each arm's settings, as JSON values.
    :param controller: The controller's name and its return by seed. Replaces the stored record.
    """

    def __init__(
        self,
        directory: PathLike,
        task: dict[str, Any],
        arms: dict[str, dict[str, Any]],
        controller: dict[str, Any] | None = None,
    ) -> None:
        self.directory, self.task, self.arms, self.controller = Path(directory), task, arms, controller
        self.version = FORMAT_VERSION
        if manifest := read_manifest(directory):
            self.task = manifest["task"]  # the paths of the stored runs depend on it
            started_arms = {arm: settings for arm, settings in manifest["arms"].items() if self.get_finished_seeds(arm)}
            if not started_arms:
                self.task = task
            else:
                self.version = manifest["version"]
                self._check_settings_unchanged("the study", manifest["task"], task)
                for arm in arms.keys() & started_arms.keys():
                    self._check_settings_unchanged(f"arm {arm!r}", started_arms[arm], arms[arm])
                self.arms = {**manifest["arms"], **arms, **started_arms}
                for arm, settings in arms.items():
                    if "trace" in settings and self.arms[arm].get("trace") is None:  # the first trace job failed
                        self.arms[arm] = settings
                self.controller = controller or manifest.get("controller")

    def write_manifest(self) -> None:
        """Store the settings, which later calls must match."""
        manifest = {"version": self.version, "task": self.task, "arms": self.arms, "controller": self.controller}
        write_json(self.directory / "study.json", manifest, indent=1)

    def _check_settings_unchanged(self, scope: str, stored: dict[str, Any], current: dict[str, Any]) -> None:
        keys = list({**stored, **current})
        if self.version == 1:  # it serialized classes and functions differently, and accepts no new runs
            keys = [
                key
                for key in stored.keys() & current.keys()
                if key in ("noise", "env_kwargs")
                or all(isinstance(value, int | float) for value in (stored[key], current[key]))
            ]
        changes = [
            f"{key} was {stored.get(key)} and is {current.get(key)}"
            for key in keys
            if key != "trace" and stored.get(key) != current.get(key)
        ]
        traces = stored.get("trace"), current.get("trace")
        if not changes and all(traces) and not are_traces_close(stored["trace"], current["trace"]):
            changes = ["the environment or a wrapper returns different outputs for the same seeds and actions"]
        if changes:
            raise ValueError(
                f"out='{self.directory}' contains results for other settings of {scope}: {'; '.join(changes)}. "
                "Restore the settings, or use a new directory."
            )

    def _get_arm_directory(self, arm: str) -> Path:
        name = _sanitize_file_name(arm)
        unique_name = name if name == arm.lower() == arm else f"{name}-{compute_digest(arm)[:6]}"
        return self.directory / "runs" / unique_name / self.task["algo"]

    def save_result(self, arm: str, seed: int, result: RunResult) -> None:
        # This is the layout that Zoo's plotting scripts expect.
        run_directory = self._get_arm_directory(arm) / f"{_sanitize_file_name(self.task['env'])}_{seed}"
        if "error" not in result:
            arrays: dict[str, Any] = {key: np.array(result[key]) for key in _ARRAY_KEYS}
            with write_atomically(run_directory / "evaluations.npz") as temporary_path:
                np.savez_compressed(temporary_path, **arrays)
            for name, contents in result.get("files", {}).items():
                with write_atomically(run_directory / name) as temporary_path:
                    temporary_path.write_bytes(contents)
        # result.json is written last, because it marks the run as finished.
        record = {key: result[key] for key in result if key not in (*_ARRAY_KEYS, "files")}
        write_json(run_directory / "result.json", {"seed": seed, **record})

    def load_results(self, arm: str) -> dict[int, RunResult]:
        """Return the results of ``arm`` by seed, including those of crashed runs."""
        results = {}
        for path in self._get_arm_directory(arm).glob(f"{_sanitize_file_name(self.task['env'])}_*/result.json"):
            hint = f"Delete {path} to repeat that run."
            with _wrap_read_errors(path, hint):
                result = json.loads(path.read_bytes())
                results[int(result["seed"])] = result
            if "error" not in result:
                arrays_path = path.with_name("evaluations.npz")
                with _wrap_read_errors(arrays_path, hint), np.load(arrays_path) as arrays:
                    result.update(timesteps=arrays["timesteps"].tolist(), curve=arrays["results"].mean(axis=1).tolist())
                if (model_path := path.with_name(MODEL_FILE)).exists():
                    result["model"] = model_path.relative_to(self.directory).as_posix()
        return dict(sorted(results.items()))

    def get_finished_seeds(self, arm: str) -> set[int]:
        return {seed for seed, result in self.load_results(arm).items() if "error" not in result}


def _sanitize_file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[-80:]
