"""A file includes ``RescaleAction``. Another wrapper of actions or observations must be declared as external."""

from collections import OrderedDict
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import yaml
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleAction, TransformAction, TransformObservation
from helpers import BOX, ON_POLICY, RandomEnv, make_model, predict_actions, randomize_weights, run_onnx_policy
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_latent import GaussianNoiseWrapper, SensorFaultWrapper, SensorHistoryWrapper, export_onnx
from sb3_latent.cli import main
from sb3_latent.export.checkpoint import MODEL_FILE, create_checkpoint

PLANT_ACTION_SPACE = spaces.Box(np.float32([10, -3]), np.float32([100, 0]))
READINGS = np.random.default_rng(1).normal(size=(7, 3)).astype(np.float32)

rescale_action = partial(RescaleAction, min_action=np.float32(-1), max_action=np.float32(1))
negate_action = partial(TransformAction, func=np.negative, action_space=None)
negate_observation = partial(TransformObservation, func=np.negative, observation_space=None)


class RecordingPlant(RandomEnv):
    def __init__(self, action_space=PLANT_ACTION_SPACE):
        super().__init__(BOX, action_space)

    def step(self, action):
        self.last_action = action
        return super().step(action)


def make_latent_model(env):
    return randomize_weights(make_model(PPO, env))


def make_stock_model(env):
    return randomize_weights(PPO("MlpPolicy", env, seed=0, **ON_POLICY))


def assert_file_returns_plant_actions(model):
    expected = [55, -1.5] + predict_actions(model, READINGS) * [45, 1.5]
    np.testing.assert_allclose(run_onnx_policy(observation=READINGS), expected, atol=1e-3)


def save_zoo_run(model, **hyperparams):
    directory = Path("run/Plant-v0")
    directory.mkdir(parents=True)
    (directory / "config.yml").write_text(yaml.dump(OrderedDict(hyperparams)))
    (directory / "args.yml").write_text(yaml.dump(OrderedDict(env="Plant-v0")))
    model.save("run/Plant-v0.zip")


@pytest.mark.parametrize("is_inside_history", [True, False])
def test_stateful_file_returns_the_action_that_the_plant_receives(is_inside_history):
    plant = RecordingPlant()
    env = GaussianNoiseWrapper(SensorFaultWrapper(plant, delay=1))
    env = SensorHistoryWrapper(rescale_action(env), 4) if is_inside_history else SensorHistoryWrapper(env, 4)
    window, env = env.window, Monitor(env if is_inside_history else rescale_action(env))
    model = make_latent_model(env)
    model.save("model")
    export_onnx("model.zip", "policy.onnx")

    session = onnxruntime.InferenceSession("policy.onnx")
    history, state = env.reset(seed=0)[0], np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    for _ in range(7):
        reading = window.newest_reading(history)[None]
        action, state = session.run(None, {"observation": reading, "state": state})
        history = env.step(predict_actions(model, history))[0]
        np.testing.assert_allclose(action[0], plant.last_action, atol=1e-2)
    assert np.isnan(session.run(None, {"observation": reading * np.nan, "state": state})[0]).all()


def test_stock_checkpoint_includes_nested_rescaling():
    model = make_stock_model(rescale_action(RescaleAction(RecordingPlant(), np.float32(0), np.float32(5))))
    Path("model.zip").write_bytes(create_checkpoint(model)[MODEL_FILE])
    export_onnx("model.zip", "policy.onnx")
    assert_file_returns_plant_actions(model)


def test_other_wrappers_must_be_declared_as_external(capsys):
    model = make_latent_model(negate_observation(rescale_action(negate_action(RecordingPlant()))))
    model.save("model")
    assert main(["export", "model.zip", "--external-wrappers", "TransformAction"]) == 2
    message = capsys.readouterr().err
    assert "TransformObservation may change observations" in message
    assert "--external-wrappers TransformAction TransformObservation" in message
    assert not Path("policy.onnx").exists()
    assert main(["export", "model.zip", "--external-wrappers", "TransformAction", "TransformObservation"]) == 0
    assert_file_returns_plant_actions(model)


def test_rescaling_inside_another_action_wrapper_must_be_external():
    model = make_stock_model(negate_action(rescale_action(RecordingPlant())))
    with pytest.raises(ValueError, match="RescaleAction is inside another action wrapper"):
        export_onnx(model, "policy.onnx", external_wrappers=["TransformAction"])


def test_external_rescaling_is_omitted():
    other_plant = RecordingPlant(spaces.Box(0, 1, (2,)))
    model = make_stock_model(DummyVecEnv([partial(rescale_action, plant) for plant in (RecordingPlant(), other_plant)]))
    with pytest.raises(ValueError, match="RescaleAction differs between"):
        export_onnx(model, "policy.onnx")
    export_onnx(model, "policy.onnx", external_wrappers=["RescaleAction"])
    np.testing.assert_allclose(run_onnx_policy(observation=READINGS), predict_actions(model, READINGS), atol=1e-4)


def test_action_wrapper_outside_history_is_rejected_even_if_external():
    env = SensorHistoryWrapper(RecordingPlant(spaces.Box(-2, 2, (1,))), 4)
    model = make_stock_model(TransformAction(env, lambda action: action, spaces.Box(-1, 1, (1,))))
    Path("model.zip").write_bytes(create_checkpoint(model)[MODEL_FILE])
    for source in (model, "model.zip"):
        with pytest.raises(ValueError, match=r"SensorHistoryWrapper\(TransformAction\(env\)\)"):
            export_onnx(source, "policy.onnx", external_wrappers=["TransformAction"])


def test_observation_wrapper_outside_exported_normalizer_is_rejected():
    model = make_stock_model(negate_observation(NormalizeObservation(RecordingPlant())))
    with pytest.raises(ValueError, match="TransformObservation may change observations after NormalizeObservation"):
        export_onnx(model, "policy.onnx", external_wrappers=["TransformObservation"])


@pytest.mark.parametrize(
    ("env_wrapper", "message"),
    [
        ("rl_zoo3.wrappers.ActionSmoothingWrapper", "ActionSmoothingWrapper may change actions"),
        ([gym.wrappers.FlattenObservation], "FlattenObservation may change observations"),
        ([{"gymnasium.wrappers.RescaleAction": dict(min_action=-1, max_action=1)}], "RescaleAction has unrecorded"),
        (["uninstalled_package.Filter"], "Filter may change actions and observations"),
        (["gymnasium.wrappers.NormalizeObservation"], "--not-normalized"),
    ],
)
def test_zoo_config_identifies_the_wrappers_of_a_stock_zip(env_wrapper, message):
    save_zoo_run(make_stock_model(RecordingPlant()), env_wrapper=env_wrapper)
    with pytest.raises(ValueError, match=message):
        export_onnx("run", "policy.onnx")


def test_zoo_config_applies_only_to_the_zips_of_its_run():
    model = make_stock_model(RecordingPlant())
    save_zoo_run(model, env_wrapper=[{"sb3_latent.GaussianNoiseWrapper": dict(std=0.1)}], vec_env_wrapper=None)
    export_onnx("run", "policy.onnx")
    np.testing.assert_allclose(run_onnx_policy(observation=READINGS), predict_actions(model, READINGS), atol=1e-4)
    model.save("run/other.zip")
    with pytest.raises(ValueError, match="--not-normalized"):
        export_onnx("run/other.zip", "policy.onnx")


def test_closed_subprocess_env():
    env = SubprocVecEnv([lambda: rescale_action(RecordingPlant())], start_method="fork")
    try:
        latent_model, stock_model = make_latent_model(env).learn(16), make_stock_model(env).learn(16)
    finally:
        env.close()
    export_onnx(latent_model, "policy.onnx")
    assert_file_returns_plant_actions(latent_model)
    with pytest.raises(ValueError, match=r"closed SubprocVecEnv.*before env\.close\(\)"):
        export_onnx(stock_model, "policy.onnx")
    export_onnx(stock_model, "policy.onnx", external_wrappers=["SubprocVecEnv"])
    np.testing.assert_allclose(run_onnx_policy(observation=READINGS), predict_actions(stock_model, READINGS), atol=1e-4)
