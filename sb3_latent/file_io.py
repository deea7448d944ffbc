"""Atomic writes, content digests and format version checks for the package's own files."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` if the block exits without an exception."""
    target_path = Path(path).resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    # tempfile creates owner-only directories, and on Windows a file keeps those permissions when it is moved out.
    temporary_directory = target_path.with_name(f".writing-{uuid.uuid4().hex[:8]}")
    temporary_directory.mkdir()
    try:
        temporary_path = temporary_directory / target_path.name
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    finally:
        shutil.rmtree(temporary_directory)


def write_json(path: PathLike, value: Any, indent: int | None = None) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n", encoding="utf-8")


def compute_digest(value: Any) -> str:
    """Return a short hash of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


class NewerFormatError(ValueError):
    """A file was written in a format version that this release cannot read."""


def check_version(description: str, version: int, max_version: int) -> None:
    if version > max_version:
        raise NewerFormatError(
            f"{description} has format version {version}, expected at most {max_version}. Upgrade sb3_latent."
        )
