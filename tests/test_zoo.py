"""The packaged hyperparameter files and the extractor, with unmodified RL Zoo."""

import re
import runpy
import sys
from importlib.metadata import distribution
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from helpers import (
    BIN_DIRECTORY,
    ROOT,
    get_extractors,
    predict_actions,
    randomize_weights,
    run_command,
    run_onnx_policy,
)
from rl_zoo3 import ALGOS, cli
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import GaussianNoiseWrapper, LatentAugmentedExtractor, compare, export_onnx, pretrain_encoder
from sb3_latent.comparison.seeding import get_training_seed

HYPERPARAMETER_FILES = sorted((ROOT / "hyperparams").glob("*.yml"))
ENTRIES = [(file.stem, env) for file in HYPERPARAMETER_FILES for env in yaml.safe_load(file.read_text())]
LANDER_ARGUMENTS = ["--algo", "dqn", "--env", "LunarLander-v3"]
TRAIN_ARGUMENTS = ["train", *LANDER_ARGUMENTS, "-c", ROOT / "hyperparams/dqn.yml", "-n", 280, "--seed", 0]


@pytest.fixture
def run_zoo(monkeypatch):
    def run_command_line(*arguments):
        monkeypatch.setattr(sys, "argv", ["rl_zoo3", *map(str, arguments)])
        cli.main()

    return run_command_line


def test_each_algorithm_has_default_and_lunar_lander_entries():
    for algo in ALGOS:
        envs = [env for name, env in ENTRIES if name == algo]
        assert "default" in envs
        assert any(env.startswith("LunarLander") for env in envs)


@pytest.mark.parametrize(("name", "entry"), ENTRIES)
def test_each_entry_builds(name, entry, run_zoo, monkeypatch):
    models = []
    monkeypatch.setattr(ExperimentManager, "learn", lambda self, model: models.append(model))
    monkeypatch.setattr(ExperimentManager, "save_trained_model", lambda self, model: None)
    algo = name.removesuffix("_paper")
    env = entry if entry != "default" else "FrozenLake-v1" if "dqn" in algo else "BipedalWalker-v3"
    run_zoo("train", "--algo", algo, "--env", env, "-c", ROOT / f"hyperparams/{name}.yml", "--eval-freq", -1)
    (model,) = models
    assert get_extractors(model)
    assert model.env.env_is_wrapped(GaussianNoiseWrapper)[0] == (env.startswith("LunarLander") and "NoVel" not in env)


def test_compare_trains_the_same_weights_as_zoo(run_zoo):
    noise = "env_wrapper:[{'sb3_latent.GaussianNoiseWrapper': {'std': 0.01, 'clip': False}}]"
    run_zoo(
        "train",
        *LANDER_ARGUMENTS,
        "-n",
        200,
        "--seed",
        get_training_seed(7),
        "--eval-freq",
        -1,
        "--save-freq",
        200,
        "-params",
        noise,
    )
    compare("dqn", "LunarLander-v3", arms=["baseline"], seeds=[7], n_timesteps=200, eval_freq=200, noise=0.01)
    zoo_model = DQN.load("logs/dqn/LunarLander-v3_1/rl_model_200_steps.zip")
    compare_model = DQN.load("report/runs/baseline/dqn/LunarLander-v3_7/best_model.zip")
    assert compare_model._n_updates > 0
    np.testing.assert_array_equal(compare_model.policy.parameters_to_vector(), zoo_model.policy.parameters_to_vector())


def test_train_enjoy_and_continue(run_zoo):
    run_command(BIN_DIRECTORY / "rl_zoo3", *TRAIN_ARGUMENTS, "--vec-env", "subproc", "--eval-freq", -1)
    assert "Episode Reward" in run_command(
        BIN_DIRECTORY / "rl_zoo3", "enjoy", *LANDER_ARGUMENTS, "-f", "logs", "--no-render", "-n", 1001
    )
    run_zoo(*TRAIN_ARGUMENTS, "-i", "logs/dqn/LunarLander-v3_1/LunarLander-v3.zip")
    first, second = (DQN.load(f"logs/dqn/LunarLander-v3_{run}/LunarLander-v3.zip") for run in (1, 2))
    assert second._n_updates > first._n_updates > 0
    assert get_extractors(first)[0].encoder == get_extractors(second)[0].encoder


def test_documented_command_writes_best_model(run_zoo):
    page = (ROOT / "docs/zoo.md").read_text(encoding="utf-8").replace("\\\n", "")
    (command,) = re.findall(r"PYTHONPATH=examples rl_zoo3 (.*)", page)
    arguments = [ROOT / word if word.endswith(".yml") else word for word in command.split()]
    run_zoo(*arguments, "--seed", 0, "--eval-episodes", 1, "-params", "learning_starts:3000")  # no gradient steps
    assert Path("logs/sac/TankContinuous-v0_1/best_model.zip").exists()


@pytest.mark.parametrize("path", HYPERPARAMETER_FILES, ids=lambda path: path.name)
def test_hyperparameter_file_is_ascii(path):
    """Zoo opens the file in the locale's encoding."""
    assert path.read_bytes().isascii()


def test_run_directory_exports_after_encoder_file_is_deleted(run_zoo):
    pretrain_encoder(gym.make("Pendulum-v1"), max_steps=5).save("encoder.pt")
    entry = {
        "policy": "sb3_latent.policies.LatentActorCriticPolicy",
        "policy_kwargs": "dict(features_extractor_kwargs=dict(encoder='encoder.pt'))",
        "normalize": True,
        "n_steps": 64,
        "n_timesteps": 64,
    }
    Path("custom.yml").write_text(yaml.dump({"default": entry}))
    run_zoo("train", "--algo", "ppo", "--env", "Pendulum-v1", "-c", "custom.yml", "--seed", 0)
    Path("encoder.pt").unlink()

    run_directory = "logs/ppo/Pendulum-v1_1"
    export_onnx(run_directory, "policy.onnx")
    env = VecNormalize.load(
        f"{run_directory}/Pendulum-v1/vecnormalize.pkl", DummyVecEnv([lambda: gym.make("Pendulum-v1")])
    )
    raw = np.float32([[0.6, 0.8, 3]])
    action = run_onnx_policy(observation=raw)
    model = PPO.load(f"{run_directory}/Pendulum-v1.zip")
    np.testing.assert_allclose(action, predict_actions(model, env.normalize_obs(raw)), atol=1e-6)


def test_checkpoints_and_best_models_store_normalization_statistics(run_zoo, monkeypatch):
    encoder = pretrain_encoder(gym.make("Pendulum-v1"), max_steps=5)
    encoder.save("encoder.pt")
    entry = dict(policy="sb3_latent.policies.LatentActorCriticPolicy", normalize=True, n_steps=64, n_timesteps=256)
    entry["policy_kwargs"] = "dict(features_extractor_kwargs=dict(encoder='encoder.pt'))"
    Path("custom.yml").write_text(yaml.dump({"default": entry}))
    save, expected, raw = PPO.save, {}, np.float32([[0.6, 0.8, 3], [-1, 0, -5]])

    def save_and_record_actions(model, path):
        expected[Path(path).stem] = predict_actions(randomize_weights(model), model.env.normalize_obs(raw))
        save(model, path)

    monkeypatch.setattr(PPO, "save", save_and_record_actions)
    task = ["--algo", "ppo", "--env", "Pendulum-v1", "--seed", 0]
    run_zoo("train", *task, "-c", "custom.yml", "--save-freq", 100, "--eval-freq", 150, "--eval-episodes", 1)
    for name in ("best_model", "rl_model_100_steps"):
        export_onnx(f"logs/ppo/Pendulum-v1_1/{name}.zip", "policy.onnx")
        np.testing.assert_allclose(run_onnx_policy(observation=raw), expected[name], atol=1e-4)

    normalize, forward, readings, errors = VecNormalize.normalize_obs, LatentAugmentedExtractor.forward, [], []

    def forward_and_record_error(extractor, observations):
        features = forward(extractor, observations)
        errors.append((features[:, 3:] - encoder(readings[-1])).abs().max())
        return features

    monkeypatch.setattr(VecNormalize, "normalize_obs", lambda env, obs: readings.append(obs) or normalize(env, obs))
    monkeypatch.setattr(LatentAugmentedExtractor, "forward", forward_and_record_error)
    run_zoo("enjoy", *task, "-f", "logs", "--no-render", "-n", 20, "--load-checkpoint", 100)
    enjoy_arguments = [*task, "-f", "logs", "--no-render", "-n", 20, "--load-checkpoint", 100]
    monkeypatch.setattr(sys, "argv", ["enjoy", *map(str, enjoy_arguments)])
    runpy.run_module("rl_zoo3.enjoy", run_name="__main__")
    assert len(errors) == 40
    assert max(errors) < 1e-3


def test_wheel_includes_hyperparameter_files():
    packaged_files = [name for name in distribution("sb3_latent").files if name.parent.name == "hyperparams"]
    assert sorted(name.name for name in packaged_files) == [file.name for file in HYPERPARAMETER_FILES]
