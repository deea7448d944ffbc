"""Files of each stored format. Every later release must open them with the same results: never regenerate them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from helpers import CONTINUOUS, ROOT, RandomEnv, compute_features, predict_actions
from nested import NESTED_SPACE
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.dqn.policies import QNetwork
from stable_baselines3.sac.policies import Actor

from sb3_latent import Encoder, compare, export_onnx
from sb3_latent.comparison.results.study_store import Study
from sb3_latent.comparison.results.summary import summarize_study

FIXTURES = ROOT / "tests/fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
STATES = np.float32(EXPECTED["states"])


@pytest.mark.parametrize("name", ["multiscale.pt", "gentle.pt", "paper.pt"])
def test_encoder(name):
    np.testing.assert_allclose(Encoder.load(FIXTURES / name)(STATES[:2]), EXPECTED[name], atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")  # SB3 only warns when PPO's weights are missing
@pytest.mark.parametrize(
    ("name", "algorithm"),
    [("one_line.zip", PPO), ("policy_class.zip", SAC), ("normalized.zip", PPO), ("normalized_default.zip", PPO)],
)
def test_model(name, algorithm):
    np.testing.assert_allclose(
        predict_actions(algorithm.load(FIXTURES / name, device="cpu"), STATES), EXPECTED[name], atol=1e-5
    )


def test_stacked_and_nested_models_and_a_bare_policy():
    expected = json.loads((FIXTURES / "expected_more.json").read_text())
    stack = np.float32(expected["stack"])  # its first row is padded
    normalized = VecNormalize(DummyVecEnv([lambda: RandomEnv(NESTED_SPACE, CONTINUOUS)]))
    for name, model, observations in [
        ("stacked.zip", PPO.load(FIXTURES / "stacked.zip"), stack),
        ("nested.zip", PPO.load(FIXTURES / "nested.zip", normalized), dict(plant=stack[:, 3:], other=stack[:, 3:5])),
        ("bare_policy.pt", ActorCriticPolicy.load(FIXTURES / "bare_policy.pt"), stack[:, 3:]),
    ]:
        np.testing.assert_allclose(predict_actions(model, observations), expected[name], atol=1e-5)
        model.save("again.zip")
        np.testing.assert_allclose(
            predict_actions(type(model).load("again.zip"), observations), expected[name], atol=1e-5
        )


@pytest.mark.parametrize("name", ["normalized.zip", "normalized_default.zip"])
def test_normalized_model_saves_again_and_still_asks_for_its_statistics(name):
    PPO.load(FIXTURES / name).save("again")
    np.testing.assert_allclose(predict_actions(PPO.load("again"), STATES), EXPECTED[name], atol=1e-5)
    with pytest.raises(ValueError, match="was trained under VecNormalize"):
        export_onnx("again.zip", "policy.onnx")


def test_stored_environment_spec():
    wrapper = WrapperSpec("GaussianNoiseWrapper", "sb3_latent.noise:GaussianNoiseWrapper", dict(std=0.1, clip=False))
    env = gym.make(replace(gym.spec("CartPole-v1"), additional_wrappers=(wrapper,)))
    np.testing.assert_allclose(env.reset(seed=0)[0], [0.330166, 0.0424507, 0.0149919, -0.0734807], atol=1e-6)


def test_study():
    shutil.copytree(FIXTURES / "study", "study")
    stored = json.loads((FIXTURES / "study/summary.json").read_text())
    arms = summarize_study(Study("study", stored["task"], {}))["arms"]
    assert arms.keys() == stored["arms"].keys() == {"baseline", "latent"}
    for name, arm in stored["arms"].items():
        assert arms[name]["steps_to_solve"] == arm["steps_to_solve"]
        assert arms[name]["runs"][0]["curve"] == pytest.approx(arm["runs"][0]["curve"])


def test_study_is_reported_again_and_takes_no_runs_of_the_new_seeding():
    shutil.copytree(FIXTURES / "study", "study")
    options = dict(algo="a2c", env="CartPole-v1", n_timesteps=80, eval_freq=40, out="study")
    stored, arms = (
        json.loads((FIXTURES / "study/summary.json").read_text())["arms"],
        compare(**options, seeds=1)["arms"],
    )
    for name, arm in stored.items():
        assert all(arms[name][key] == value for key, value in arm.items() if key != "runs")
    assert "share episodes" in Path("study/report.md").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="takes no new runs"):
        compare(**options, seeds=2)
    assert Path("study/study.json").read_bytes() == (FIXTURES / "study/study.json").read_bytes()


def test_version_2():
    expected = json.loads((FIXTURES / "version_2/expected.json").read_text())
    histories, readings = np.float32(expected["histories"]), np.float32(expected["readings"])
    np.testing.assert_allclose(
        Encoder.load(FIXTURES / "version_2/observer.pt")(histories), expected["observer.pt"], atol=1e-4
    )
    for name, observations in {"observer.zip": histories, "scaled.zip": readings}.items():
        np.testing.assert_allclose(
            predict_actions(PPO.load(FIXTURES / "version_2" / name), observations), expected[name], atol=1e-4
        )
    stored = json.loads((FIXTURES / "version_2/study/summary.json").read_text())
    assert summarize_study(Study(FIXTURES / "version_2/study", stored["task"], {})) == stored


def read_fixture(name):
    return json.loads((FIXTURES / name).read_text())


@pytest.mark.parametrize("name", read_fixture("version_2/networks/expected.json"))
def test_actor_and_q_network_files(name):
    """SB3 pickles the extractor instance in these files."""
    expected = read_fixture("version_2/networks/expected.json")[name]
    network_class = Actor if "actor" in name else QNetwork
    network = network_class.load(FIXTURES / "version_2/networks" / name, device="cpu")
    network.save("resaved.pt")
    for loaded in (network, network_class.load("resaved.pt", device="cpu")):
        observations = loaded.obs_to_tensor(expected["observations"])[0]
        with th.no_grad():
            features = loaded.extract_features(observations, loaded.features_extractor)
            outputs = loaded(observations, deterministic=True) if network_class is Actor else loaded(observations)
        np.testing.assert_allclose(features, expected["features"], atol=1e-4)
        np.testing.assert_allclose(outputs, expected["outputs"], atol=1e-4)


def test_sensor_wrapper_env_spec():
    env = gym.make(EnvSpec.from_json((FIXTURES / "version_2/env_spec/spec.json").read_text()))
    observations = [env.reset(seed=0)[0], *(env.step(index % 2)[0] for index in range(5))]
    np.testing.assert_allclose(observations, read_fixture("version_2/env_spec/expected.json"), atol=1e-6)


@pytest.mark.parametrize("arm", ["baseline", "untrained", "scaled", "latent-only"])
def test_control_arm_model(arm):
    expected = read_fixture("version_2/controls_expected.json")
    model = A2C.load(
        FIXTURES / "version_2/controls_study/runs" / arm / "a2c/CartPole-v1_0/best_model.zip", device="cpu"
    )
    with th.no_grad():
        values = model.policy.predict_values(th.tensor(expected["states"]))
    np.testing.assert_allclose(values.ravel(), expected[arm], atol=1e-5)


def test_control_arm_study_resumes_with_the_same_results():
    shutil.copytree(FIXTURES / "version_2/controls_study", "study")
    stored = read_fixture("version_2/controls_study/summary.json")
    hyperparams = dict(
        policy="sb3_latent.policies.LatentActorCriticPolicy", policy_kwargs="dict(net_arch=[4])", n_envs=1
    )
    options = dict(arms=list(stored["arms"]), seeds=1, n_timesteps=80, eval_freq=40, hyperparams=hyperparams)
    assert compare("a2c", "CartPole-v1", out="study", verbose=0, **options)["arms"] == stored["arms"]


def test_version_3():
    expected, directory = read_fixture("version_3/expected.json"), FIXTURES / "version_3"
    states = expected.pop("states")
    actual = {
        "offset.pt": Encoder.load(directory / "offset.pt")(states),
        "scaled.zip": compute_features(PPO.load(directory / "scaled.zip", device="cpu"), states),
        "scaled_q_net.pt": compute_features(QNetwork.load(directory / "scaled_q_net.pt", device="cpu"), states),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-4)
