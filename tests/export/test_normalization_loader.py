"""An export uses the model's own normalization statistics, or raises an error."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    BOX,
    CONTINUOUS,
    OFF_POLICY,
    ON_POLICY,
    RandomEnv,
    make_model,
    predict_actions,
    randomize_weights,
    run_onnx_policy,
)
from sb3_contrib import ARS
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import export_onnx, pretrain_encoder
from sb3_latent.vec_env.normalization import NormalizerStatistics

PLANT_SPACE = spaces.Box(290, 310, (3,))
READINGS = np.float32(300 + 5 * np.random.default_rng(1).normal(size=(7, 3)))


def make_normalized_env():
    return VecNormalize(DummyVecEnv([lambda: RandomEnv(PLANT_SPACE, CONTINUOUS)]))


def make_stock_model(algorithm, env, seed=0):
    return algorithm("MlpPolicy", env, seed=seed, **(ON_POLICY if algorithm is PPO else OFF_POLICY))


def assert_export_matches_model(source, model, env, **options):
    export_onnx(source, "policy.onnx", **options)
    np.testing.assert_allclose(
        run_onnx_policy(observation=READINGS), predict_actions(model, env.normalize_obs(READINGS)), atol=2e-4
    )


@pytest.mark.parametrize(("algorithm", "is_pretrained"), [(SAC, True), (ARS, False)])
def test_latent_model_records_its_statistics(algorithm, is_pretrained):
    env = make_normalized_env()
    model = make_model(algorithm, env, encoder=pretrain_encoder(PLANT_SPACE, max_steps=5) if is_pretrained else None)
    randomize_weights(model.learn(16)).save("model")
    make_normalized_env().save("vecnormalize.pkl")
    assert_export_matches_model("model.zip", model, env)


def test_normalization_added_later_is_recorded():
    model, env = make_model(SAC, RandomEnv(PLANT_SPACE, CONTINUOUS), encoder="gentle"), make_normalized_env()
    model.set_env(env)
    randomize_weights(model.learn(16)).save("model")
    assert_export_matches_model(SAC.load("model"), model, env)


@pytest.mark.parametrize("algorithm", [PPO, TD3])
def test_stock_zip_loads_only_matching_statistics_file(algorithm):
    make_stock_model(algorithm, make_normalized_env(), seed=1).learn(16).env.save("run_a_vecnormalize.pkl")
    model = randomize_weights(make_stock_model(algorithm, make_normalized_env()).learn(16))
    model.save("run_b")
    with pytest.raises(ValueError, match=r"none of.*run_a_vecnormalize\.pkl.*matches.*--vec-normalize"):
        export_onnx("run_b.zip", "policy.onnx")
    model.env.save("env_stats.pkl")
    assert_export_matches_model("run_b.zip", model, model.env)


def test_statistics_in_another_directory_require_vec_normalize():
    model = randomize_weights(make_stock_model(TD3, make_normalized_env()).learn(16))
    model.save("models/model")
    model.env.save("stats.pkl")
    with pytest.raises(ValueError, match="no statistics were found"):
        export_onnx("models/model.zip", "policy.onnx")
    assert_export_matches_model("models/model.zip", model, model.env, vec_normalize="stats.pkl")


def test_stock_checkpoint_loads_paired_statistics_file():
    make_stock_model(PPO, make_normalized_env()).learn(32, CheckpointCallback(12, ".", save_vecnormalize=True))
    env = VecNormalize.load("rl_model_vecnormalize_12_steps.pkl", make_normalized_env().venv)
    assert_export_matches_model("rl_model_12_steps.zip", PPO.load("rl_model_12_steps"), env)
    Path("rl_model_vecnormalize_12_steps.pkl").unlink()
    with pytest.raises(ValueError, match="may have been trained under VecNormalize"):
        export_onnx("rl_model_12_steps.zip", "policy.onnx")


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_stock_zip_without_statistics_requires_an_option(algorithm, is_normalized):
    env = DummyVecEnv([lambda: RandomEnv(BOX, CONTINUOUS)])  # normalized values are within these bounds too
    make_stock_model(algorithm, VecNormalize(env) if is_normalized else env).learn(8).save("model")
    for source in ("model.zip", algorithm.load("model.zip", env)):
        with pytest.raises(ValueError, match=r"no statistics were found.*--vec-normalize.*--not-normalized"):
            export_onnx(source, "policy.onnx")


def test_paired_statistics_file_of_an_earlier_run_is_rejected():
    for env in (make_normalized_env(), make_normalized_env().venv):
        make_stock_model(PPO, env).learn(16, CheckpointCallback(12, ".", save_vecnormalize=True))
    with pytest.raises(ValueError, match=r"none of.*rl_model_vecnormalize_12_steps\.pkl.*matches"):
        export_onnx("rl_model_12_steps.zip", "policy.onnx")


class MkdirOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_untrusted_pickle_executes_no_code():
    make_stock_model(PPO, make_normalized_env()).learn(16).save("model")
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(MkdirOnUnpickle()))
    with pytest.raises(ValueError, match="no statistics were found"):
        export_onnx("model.zip", "policy.onnx")
    assert not Path("unpickled").exists()


def test_verification_detects_incorrect_normalization(monkeypatch):
    model, get_mean_and_std = (
        randomize_weights(make_stock_model(PPO, make_normalized_env()).learn(16)),
        NormalizerStatistics.get_mean_and_std,
    )
    monkeypatch.setattr(
        NormalizerStatistics, "get_mean_and_std", lambda *args: tuple(np.multiply(get_mean_and_std(*args), [[1], [2]]))
    )
    with pytest.raises(RuntimeError, match="disagrees"):
        export_onnx(model, "policy.onnx")
