from pathlib import Path

import pandas as pd
import pytest
from linear_plant import record_log

from sb3_latent.cli import main

NAME = "$T$ <b>|[x](y)"
COLUMN_ARGUMENTS = ["--observations", NAME, "ambient", "Set Point", "--actions", "power", "--episode", "run"]
SETPOINT, BOUNDS = ["--setpoint", NAME, "set point"], ["--action-bounds", "0", "100"]


def run_pretrain_policy(*arguments, is_discrete=False):
    log = record_log(is_discrete, episode_count=5)
    table = pd.DataFrame(log.observations, columns=[NAME, "ambient", "Set Point"])
    table.assign(power=log.actions[:, 0], run=log.episode_starts.cumsum()).to_csv(
        "log.csv", sep=";", decimal=",", index=False
    )
    return main(["pretrain-policy", "log.csv", *COLUMN_ARGUMENTS, *arguments])


def test_rejected_policy_gets_a_report_and_no_onnx_file(capsys, shorten_model_fits):
    arguments = [
        "--action-levels",
        "3",
        "--algo",
        "dqn",
        "--surrogate-steps",
        "30",
        "--safe-bounds",
        NAME,
        "335",
        "365",
    ]
    assert run_pretrain_policy(*SETPOINT, *arguments, is_discrete=True) == 1
    assert "Not recommended" in capsys.readouterr().out
    expected_names = {"model.zip", "dynamics.json", "report.md", "predictions.png", "responses.png"}
    assert {path.name for path in Path("policy").iterdir()} == expected_names
    text = Path("policy/report.md").read_text()
    assert "Episodes that terminate" in text
    assert r"Mean absolute error of \$T\$ \<b\>\|\[x\](y)" in text and NAME not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--setpoint", "level", "Set Point", *BOUNDS], "--setpoint names the column 'level'"),
        ([*SETPOINT, *SETPOINT, *BOUNDS], "each measured column once"),
        ([*SETPOINT, "--action-bounds", "100", "-100"], "finite LOW < HIGH"),
        ([*SETPOINT, *BOUNDS, *BOUNDS], "once for each of 1 --actions"),
        ([*SETPOINT, "--action-bounds", "0", "1"], "not in the environment's Box"),
        ([*SETPOINT, *BOUNDS, "--safe-bounds", "ambient", "1", "-1"], "with LOW < HIGH"),
        ([*SETPOINT, "--action-levels", "1"], "2 or more"),
        ([*SETPOINT, *BOUNDS, "--out", "."], "is not an empty directory"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert run_pretrain_policy(*arguments) == 2
    assert message in capsys.readouterr().err
