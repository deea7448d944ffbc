"""Output to a stdout that cannot encode every character."""

import io
import shutil
import sys
from contextlib import redirect_stdout

import pytest
from helpers import ROOT

from sb3_latent import compare
from sb3_latent.cli import main


def capture_output(function, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with redirect_stdout(stream):
        result = function()
        assert sys.stdout is stream
    assert stream.errors == "strict"
    return result, stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(("encoding", "marker"), [("cp1252", ">=80"), ("utf-8", "≥80")])
def test_compare_prints_censoring_markers(encoding, marker):
    shutil.copytree(ROOT / "tests/fixtures/study", "study")  # a finished study starts no worker
    options = dict(algo="a2c", env="CartPole-v1", n_timesteps=80, eval_freq=40, seeds=1, out="study")
    assert marker in capture_output(lambda: compare(**options), encoding)[1]


def test_command_escapes_only_unencodable_characters():
    arguments = ["pretrain", "CartPole-v1", "--max-steps", "1", "--out", "é-λ.pt"]
    exit_code, output = capture_output(lambda: main(arguments), "cp1252")
    assert exit_code == 0
    assert r"é-\u03bb.pt" in output
