"""Every Python snippet of the README and the docs runs, and every relative link has its target."""

import re
from pathlib import Path

import gymnasium as gym
import log_to_onnx
import log_to_policy
import pandas as pd
import pytest
from helpers import ROOT, make_model
from stable_baselines3 import DQN, SAC

from sb3_latent import SensorHistoryWrapper, export_onnx

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = {
    page.name: code
    for page in PAGES
    if (code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)))
}


def write_heater_log():
    pd.concat(map(log_to_policy.record_dithered_episode, range(2))).to_csv("log.csv", index=False)


def write_motor_logs():
    log_to_onnx.write_log(Path("log.csv"), episode_count=10)
    frame = pd.read_csv("log.csv", sep=";", decimal=",").query("run == 0")
    frame.assign(timestamp=pd.date_range("2026-01-01", periods=len(frame), freq="s")).to_json(
        "log.json", date_format="iso"
    )


def write_models():
    export_onnx(make_model(DQN, SensorHistoryWrapper(gym.make("Motor-v0"))), "policy.onnx")
    model = SAC("MlpPolicy", gym.make("Pendulum-v1"), buffer_size=1)
    model.save("model.zip")


# The files that a page assumes that its reader has
SETUP_FUNCTIONS = {
    "README.md": write_heater_log,
    "policy.md": write_heater_log,
    "logs.md": write_motor_logs,
    "deploy.md": write_models,
}


@pytest.mark.filterwarnings("ignore::sb3_latent.surrogate.pretrain.NotRecommendedWarning")
@pytest.mark.parametrize("name", SNIPPETS)
def test_snippets_run(name, shorten_model_fits):
    SETUP_FUNCTIONS.get(name, lambda: None)()
    code = re.sub(r"\b\d+_000\b", "100", SNIPPETS[name]).replace("seeds=10", "seeds=1")
    exec(code.replace("pretrain_policy(env,", "pretrain_policy(env, surrogate_steps=1,"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]
