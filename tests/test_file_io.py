"""Atomic writes."""

from pathlib import Path

import pytest

from sb3_latent.file_io import write_atomically


def test_temporary_directory_has_default_permissions():
    """On Windows, a file keeps the permissions that it inherited from the directory in which it was created."""
    Path("reference").mkdir()
    with write_atomically("output/file") as temporary_path:
        assert temporary_path.parent.stat().st_mode == Path("reference").stat().st_mode
        temporary_path.write_bytes(b"new")
    assert list(Path("output").iterdir()) == [Path("output/file")]


def test_failed_write_keeps_the_previous_file():
    Path("file").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), write_atomically("file") as temporary_path:
        temporary_path.write_bytes(b"new")
        raise ZeroDivisionError
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"file": b"old"}
