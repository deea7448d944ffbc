"""The examples and the docstrings' examples all run."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import ROOT, get_extractors, run_command
from PIL import Image
from stable_baselines3 import A2C, DQN, SAC

from sb3_latent.pretraining import pretrain as pretraining
from sb3_latent.sensors import faults, history, noise

EXAMPLES_DIRECTORY = ROOT / "examples"


def test_quick_start():
    stdout = run_command(sys.executable, EXAMPLES_DIRECTORY / "quick_start.py", "--steps", 2_500, "--out", "out")
    uncontrolled_error, _, agent_error = map(float, re.findall(r"mean error ([\d.]+)", stdout))
    assert agent_error < 0.4 * uncontrolled_error
    encoder = get_extractors(DQN.load("out/model.zip"))[0].encoder
    assert (encoder.network, encoder.env_steps) == ("observer", 500) and Image.open("out/errors.png").width > 100


def test_lunar_lander():
    assert "Mean return" in run_command(
        sys.executable, EXAMPLES_DIRECTORY / "lunar_lander.py", "--steps", 300, "--out", "out"
    )
    assert get_extractors(DQN.load("out/best_model.zip"))
    assert Image.open("out/landing.gif").n_frames > 10
    assert Image.open("out/learning_curve.png").width > 100


def test_existing_ppo_project_learns(capsys):
    runpy.run_path(str(EXAMPLES_DIRECTORY / "existing_ppo_project.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 100  # a random policy's return is about 22


def test_reuse_encoder():
    runpy.run_path(str(EXAMPLES_DIRECTORY / "reuse_encoder.py"))
    Path("output/encoder.pt").unlink()
    assert get_extractors(DQN.load("output/DQN"))[0].encoder == get_extractors(A2C.load("output/A2C"))[0].encoder


def test_noisy_pendulum():
    assert "Mean return" in run_command(
        sys.executable, EXAMPLES_DIRECTORY / "noisy_pendulum.py", "--steps", 510, "--out", "out"
    )
    assert get_extractors(SAC.load("out/model.zip"))[0].encoder.env_steps == 500
    assert Image.open("out/estimate.png").width > 100


def test_log_to_onnx():
    stdout = run_command(sys.executable, EXAMPLES_DIRECTORY / "log_to_onnx.py", "--steps", 2400, "--seeds", 1)
    assert "controller: MotorPID" in stdout and "The controller loaded torch: False" in stdout
    assert float(stdout.split()[-1]) > -12  # the return at 0 V is about -33


def test_log_to_policy():
    stdout = run_command(sys.executable, EXAMPLES_DIRECTORY / "log_to_policy.py", "--surrogate-steps", 300_000)
    pid_error, policy_error = map(float, re.findall(r"mean error ([\d.]+)", stdout))
    assert policy_error < 0.95 * pid_error and "The controller loaded torch: False" in stdout
    assert Image.open("output/log_to_policy/response.png").width > 100


@pytest.mark.parametrize("module", [noise, faults, history, pretraining])
def test_docstrings(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
