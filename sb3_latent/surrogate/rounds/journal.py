"""The record of every plant step and trained policy, from which an interrupted run resumes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from sb3_latent.data.transitions import Transitions
from sb3_latent.file_io import check_version

FILE_NAME = "steps.jsonl"
FORMAT_VERSION = 1


@dataclass
class Episode:
    """
    :param policy_id: The number of plant steps that the acting policy was trained on. None for the initial exploration.
    :param authority: The policy's largest deviation from the controller, as a fraction of the action's range.
    :param readings: One more than there are steps.
    :param actions: As they were applied.
    :param is_acceptable: Whether a policy did as well as the fallback's controller. None if that was not assessed.
    """

    policy_id: int | None
    authority: float
    readings: list[list[float]]
    actions: list[list[float]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    fallback_step_count: int = 0
    is_terminated: bool = False
    is_truncated: bool = False
    is_acceptable: bool | None = None

    def to_transitions(self) -> Transitions:
        """The last row holds the final reading, and repeats the last action."""
        is_start = np.arange(len(self.readings)) == 0
        return Transitions(np.array(self.readings), np.array([*self.actions, self.actions[-1]]), is_start)


class Journal:
    """
    Applies each record to its state, after appending it to ``file`` as a line of JSON.

    A step has one record before the plant acts and one after, so a step that a crash interrupts still counts.
    """

    def __init__(self, file: BinaryIO | None = None) -> None:
        self._file, self.step_count = file, 0
        self._episodes: list[Episode] = []
        self.policy_records: dict[int, dict[str, Any]] = {}

    @property
    def episodes(self) -> list[Episode]:
        """The episodes with at least one completed step."""
        return [episode for episode in self._episodes if episode.rewards]

    @property
    def reset_count(self) -> int:
        return len(self._episodes)

    @property
    def best_policy_id(self) -> int:
        return self.policy_records[max(self.policy_records)]["best_id"]

    def append(self, kind: str, **values: Any) -> None:
        record = {"kind": kind, **values}
        if self._file is not None:
            self._file.write(json.dumps(record, allow_nan=False).encode() + b"\n")
            self._file.flush()
            os.fsync(self._file.fileno())
        self.apply_record(record)

    def apply_record(self, record: dict[str, Any]) -> None:
        if record["kind"] == "reset":
            self._episodes.append(Episode(record["policy_id"], record["authority"], [record["reading"]]))
        elif record["kind"] == "request":
            self.step_count += 1
        elif record["kind"] == "step":
            episode = self._episodes[-1]
            episode.actions.append(record["action"])
            episode.rewards.append(record["reward"])
            episode.readings.append(record["reading"])
            episode.fallback_step_count += record["fallback_active"]
            episode.is_terminated, episode.is_truncated = record["terminated"], record["truncated"]
        elif record["kind"] == "assessment":
            self._episodes[-1].is_acceptable = record["is_acceptable"]
        elif record["kind"] == "policy":
            self.policy_records[record["policy_id"]] = record


@contextmanager
def open_journal(output_directory: Path | None, settings: dict[str, Any]) -> Iterator[Journal]:
    """
    Yield the journal of ``output_directory`` with its earlier records, or one that is only in memory.

    :param settings: The arguments that must not change between calls, in JSON types.
    """
    if output_directory is None:
        yield Journal()
        return
    path = output_directory / FILE_NAME
    try:
        lock = FileLock(path.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"output_directory {output_directory} is in use by another process. Stop that first."
        ) from None
    with lock, path.open("a+b") as file:
        file.seek(0)
        *lines, incomplete_line = file.read().split(b"\n")
        journal = Journal(file)
        for index, line in enumerate(lines):
            try:
                record = json.loads(line)
                journal.apply_record(record)
            except (ValueError, KeyError, TypeError, IndexError) as error:
                raise ValueError(
                    f"Line {index + 1} of {path} is damaged ({error!r}). Restore the file, or choose another "
                    "output_directory."
                ) from error
            if index == 0:
                _check_settings(path, record, settings)
        file.truncate(file.tell() - len(incomplete_line))
        if not lines:
            journal.append("settings", version=FORMAT_VERSION, **settings)
        yield journal


def _check_settings(path: Path, record: dict[str, Any], settings: dict[str, Any]) -> None:
    check_version(str(path), record.get("version", 0), FORMAT_VERSION)
    for name, value in settings.items():
        if record.get(name) != value:
            raise ValueError(
                f"{path} holds the steps of a run with {name}={record.get(name)!r}, but this call has {value!r}. "
                "Repeat that run's call to continue it, or choose another output_directory."
            )
