import os
import sys
from pathlib import Path

import pytest
import torch as th
from hypothesis import settings

from sb3_latent.surrogate.schedules import FROM_LOG

os.environ["SDL_VIDEODRIVER"] = "dummy"
TESTS = Path(__file__).parent
sys.path.append(str(TESTS.parent / "examples"))
os.environ["PYTHONPATH"] = str(TESTS)  # other processes import the toy environments
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def shorten_model_fits(monkeypatch):
    """For tests that do not depend on the accuracy of a fitted model or on the choice of a checkpoint."""
    monkeypatch.setattr("sb3_latent.surrogate.ensemble._GRADIENT_STEPS", 20)
    monkeypatch.setattr("sb3_latent.surrogate.gaussian_process._GRADIENT_STEPS", 2)
    monkeypatch.setitem(vars(FROM_LOG), "checkpoints", (0.5, 1.0))
    monkeypatch.setattr("sb3_latent.surrogate.cloning._GRADIENT_STEPS", 20)


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
