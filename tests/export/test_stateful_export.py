"""A stateful file that receives one raw reading per step returns the same actions as the model with its wrappers."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import plants  # noqa: F401
import pytest
from gymnasium import spaces
from helpers import BOX, CONTINUOUS, ON_POLICY, RandomEnv, make_model, randomize_weights
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize

from sb3_latent import SensorHistoryWrapper, export_onnx, pretrain_encoder
from sb3_latent.cli import main
from sb3_latent.export import stateful_policy_module
from sb3_latent.window import encode_actions


class ReadingRecorder(gym.ObservationWrapper):
    def observation(self, observation):
        self.reading = observation
        return observation


def run_step(session, reading, state, **extra_inputs):
    inputs = reading if isinstance(reading, dict) else {"observation": reading}
    return session.run(
        None, {**{key: np.asarray(value)[None] for key, value in inputs.items()}, **extra_inputs, "state": state}
    )


def assert_actions_match(model, plant, steps=50, **extra_inputs):
    env, session = model.env, onnxruntime.InferenceSession("policy.onnx")
    if normalizer := unwrap_vec_normalize(env):
        normalizer.training = False
    initial_state = np.zeros((1, int(session.get_modelmeta().custom_metadata_map["state_size"])), np.float32)
    observation, lstm_state, episode_start, state, actions = env.reset(), None, np.ones(1, bool), initial_state, []
    for _ in range(steps):
        action, state = run_step(session, plant.reading, initial_state if episode_start else state, **extra_inputs)
        expected, lstm_state = model.predict(observation, lstm_state, episode_start, deterministic=True, **extra_inputs)
        np.testing.assert_allclose(action, expected, atol=5e-3)
        observation, _, episode_start, _ = env.step(action)
        actions.append(action)
    assert len(np.unique(actions, axis=0)) > 1
    return session


def test_history_is_stateful_by_default_and_stores_channel_names():
    env = SensorHistoryWrapper(plant := ReadingRecorder(gym.make("TankContinuous-v0")))
    observer = replace(pretrain_encoder(env, rollout_steps=200), columns=("liquid", "heater", "pressure", "set point"))
    model = randomize_weights(make_model(SAC, env, encoder=observer).learn(40))
    model.save("model")
    assert main(["export", "model.zip"]) == 0
    session = assert_actions_match(model, plant)
    assert json.loads(session.get_modelmeta().custom_metadata_map["channels"]) == list(observer.columns)

    # A non-finite reading returns a NaN action and leaves the state unchanged.
    _, state = run_step(session, plant.reading, np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32))
    action, next_state = run_step(session, plant.reading * np.float32([1, np.nan, 1, 1]), state)
    assert np.isnan(action).all() and np.array_equal(next_state, state)


@pytest.mark.parametrize(
    "wrap_env", [lambda env: VecFrameStack(VecNormalize(env), 3), lambda env: VecNormalize(VecFrameStack(env, 3))]
)
def test_frame_stack_padding_is_exported(wrap_env):
    plant = ReadingRecorder(RandomEnv(spaces.Box(290, 310, (2,)), CONTINUOUS))
    model = randomize_weights(make_model(PPO, wrap_env(DummyVecEnv([lambda: plant]))).learn(32))
    model.save("model")
    assert main(["export", "model.zip", "--stateful"]) == 0
    assert_actions_match(model, plant)


def test_stock_zip_with_explicit_frame_stack():
    plant = ReadingRecorder(RandomEnv(BOX, CONTINUOUS))
    model = randomize_weights(SAC("MlpPolicy", VecFrameStack(DummyVecEnv([lambda: plant]), 2), buffer_size=9))
    model.save("model")
    export_onnx("model.zip", "policy.onnx", vec_normalize=False, frame_stack=2)
    assert_actions_match(model, plant)


def test_recurrent_ppo_on_a_normalized_history_of_continuous_actions():
    plant = ReadingRecorder(RandomEnv(BOX, CONTINUOUS))
    env = VecNormalize(DummyVecEnv([lambda: SensorHistoryWrapper(plant, 3)]))
    model = randomize_weights(
        make_model(RecurrentPPO, env, policy_kwargs=dict(n_lstm_layers=2, lstm_hidden_size=8)).learn(16)
    )
    export_onnx(model, "policy.onnx")
    assert_actions_match(model, plant)


def test_dict_with_action_masks():
    plant = ReadingRecorder(RandomEnv(spaces.Dict(speed=BOX, gear=spaces.Discrete(3)), spaces.MultiDiscrete([2, 3])))
    model = randomize_weights(make_model(MaskablePPO, SensorHistoryWrapper(plant, 3)))
    export_onnx(model, "policy.onnx")
    assert_actions_match(model, plant, action_masks=np.array([[1, 1, 0, 1, 1]], bool))


def test_verification_detects_incorrect_history(monkeypatch):
    model = randomize_weights(PPO("MlpPolicy", SensorHistoryWrapper(RandomEnv(BOX, CONTINUOUS), 3), **ON_POLICY))
    monkeypatch.setattr(stateful_policy_module, "encode_actions", lambda *args: -encode_actions(*args))
    with pytest.raises(RuntimeError, match="disagrees"):
        export_onnx(model, "policy.onnx")
