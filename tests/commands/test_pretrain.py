import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import plants
import pytest

from sb3_latent import Encoder
from sb3_latent.cli import main

TANK_ARGUMENTS = [
    "--env",
    "Tank-v0",
    "--gym-packages",
    "plants",
    "--observations",
    "liquid",
    "heater",
    "pressure",
    "set point",
]


@pytest.fixture
def tank_log():
    env, rows, generator = gym.make("Tank-v0"), [], np.random.default_rng(0)
    for run in range(8):
        reading = env.reset(seed=run)[0]
        for action in generator.integers(3, size=40):
            rows.append([run, *reading, action])
            reading = env.step(action)[0]
    log = pd.DataFrame(rows, columns=["run", *TANK_ARGUMENTS[-4:], "power"])
    log.to_csv("log.csv", index=False)
    return log


def test_autoencoder_from_log_of_states(capsys):
    states = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=["speed", r"$\bad$", "load"])
    states.to_csv("log.csv", index=False)
    assert main(["pretrain", "log.csv", "--max-steps", "20"]) == 0
    output = capsys.readouterr().out
    assert "speed" in output and "Dead units on the real states: 0 of 30" in output and "PCA" not in output
    assert Encoder.load("encoder.pt").input_dim == 3
    assert Path("encoder.pt.png").read_bytes().startswith(b"\x89PNG")
    assert main(["pretrain", "log.csv", "--max-steps", "5", "--recipe", "paper", "--latent-dim", "2"]) == 0
    assert "PCA(2)" in capsys.readouterr().out


def test_env_source_with_and_without_rollouts(capsys):
    assert main(["pretrain", "CartPole-v1", "--max-steps", "5"]) == 0
    assert "Dead units: not judged" in capsys.readouterr().out
    assert main(["pretrain", "CartPole-v1", "--rollout-steps", "200", "--length", "6"]) == 0
    observer = Encoder.load("encoder.pt")
    assert (observer.env_steps, observer.window.length) == (200, 6)


def test_observer_from_two_logs_never_steps_the_env(tank_log, capsys, monkeypatch):
    monkeypatch.setattr(plants.Tank, "step", lambda *_: pytest.fail("the plant was actuated"))
    tank_log[:160].to_csv("log.csv", index=False)
    tank_log[160:].to_csv("more.csv", index=False, sep=";", decimal=",")
    assert main(["pretrain", "log.csv", "more.csv", *TANK_ARGUMENTS, "--actions", "power", "--episode", "run"]) == 0
    (row,) = (line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("heater"))
    assert float(row[1]) < 0.2 * float(row[2])  # forecast error against the persistence baseline
    assert Encoder.load("encoder.pt").columns == tuple(TANK_ARGUMENTS[-4:])
    assert Path("encoder.pt.png").exists()


def test_action_timing_before_gives_the_same_observer(tank_log):
    arguments = [*TANK_ARGUMENTS, "--actions", "power", "--episode", "run"]
    assert main(["pretrain", "log.csv", *arguments, "--out", "after.pt"]) == 0
    lagged_log = tank_log.assign(power=tank_log.groupby("run").power.shift())
    lagged_log["at"] = pd.date_range("2021-03-02", periods=len(tank_log), freq="h").strftime("%m/%d/%y %H:%M")
    lagged_log.to_csv("lagged.csv", index=False)
    clock = ["--time", "at", "--date-order", "mdy", "--max-time-step", "3600"]
    assert main(["pretrain", "lagged.csv", *arguments, *clock, "--action-timing", "before", "--out", "before.pt"]) == 0
    assert Encoder.load("before.pt") == Encoder.load("after.pt")


def test_log_in_other_units_is_rejected(tank_log, capsys):
    tank_log.assign(pressure=tank_log.pressure / 1e5).to_csv("log.csv", index=False)
    for actions in ([], ["--actions", "power"]):
        assert main(["pretrain", "log.csv", *TANK_ARGUMENTS, *actions]) == 2
        assert "first reading: pressure was fitted on" in capsys.readouterr().err
    assert main(["pretrain", "log.csv", "--env", "Pendulum-v1", "--columns", "liquid", "heater", "power"]) == 2
    assert "liquid lies outside the space's bounds, -1 to 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPol-v1"], "CartPole-v1"),
        (["gone.csv"], "no file gone.csv"),
        (["log.csv", "--out", "log.csv"], "not an encoder"),
        (["log.csv", "--env", "CartPole-v1", "--columns", "liquid"], "log.csv has 1 channels"),
        (["log.csv", "--columns", "liquid", "--actions", "power"], "needs --env"),
        (["log.csv", "--rollout-steps", "9"], "environment's id"),
    ],
)
def test_invalid_arguments_write_no_files(arguments, message, tank_log, capsys):
    assert main(["pretrain", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["log.csv"] and len(pd.read_csv("log.csv")) == 320
