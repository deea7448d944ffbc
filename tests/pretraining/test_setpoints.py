import pickle

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from helpers import get_extractors, make_model, randomize_weights
from linear_plant import LinearPlant, make_env, record_log
from stable_baselines3 import PPO

from sb3_latent import Encoder, SensorHistoryWrapper, export_onnx, pretrain_encoder


def encode_steady_state(encoder, temperature, setpoint):
    return encoder(encoder.window.create_history(np.float32([temperature, 0, setpoint]))).numpy()


@pytest.mark.parametrize("transitions", [None, record_log(), record_log(dither=0)])
def test_latent_resolves_a_small_tracking_error_at_any_level(transitions):
    encoder = pretrain_encoder(make_env(), transitions=transitions)
    low, high = ([encode_steady_state(encoder, level + error, level) for error in (0, 0.125)] for level in (341, 359))
    is_error_unit = (np.abs(low[0]) + np.abs(high[0]) < 0.01) & (np.abs(low[1] - high[1]) < 0.01) & (low[1] > 0.005)
    assert is_error_unit.sum() >= 10 and low[1][is_error_unit].max() > 0.3


@pytest.mark.parametrize("setpoints", [{0: 3}, {-1: 2}, {"level": 2}, [0, 2], {0: 1.5}])
def test_invalid_setpoints(setpoints):
    with pytest.raises(ValueError, match="each from 0 to 2, got"):
        SensorHistoryWrapper(LinearPlant(), setpoints=setpoints)


def test_channel_cannot_be_its_own_setpoint():
    with pytest.raises(ValueError, match="channel 1 both as a measured channel and as a setpoint"):
        SensorHistoryWrapper(LinearPlant(), setpoints={1: 1})


def test_setpoints_survive_specs_pickles_and_files():
    env = SensorHistoryWrapper(gym.make("Pendulum-v1"), setpoints={0: 2})
    assert gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json())).window == env.window
    assert pickle.loads(pickle.dumps(env.observation_space)).window.setpoints == ((0, 2),)
    pretrain_encoder(env).save("encoder.pt")
    assert Encoder.load("encoder.pt").window == env.window
    with pytest.raises(ValueError, match="the same length and setpoints"):
        make_model(PPO, SensorHistoryWrapper(gym.make("Pendulum-v1")), encoder="encoder.pt")


def test_ordinary_training_and_export_use_the_setpoints():
    env = make_env()
    model = randomize_weights(make_model(PPO, env).learn(32))
    assert get_extractors(model)[0].encoder.window.setpoints == ((0, 2),)
    export_onnx(model, "policy.onnx")
    session, history = onnxruntime.InferenceSession("policy.onnx"), env.reset(seed=0)[0]
    state = np.zeros((1, int(session.get_modelmeta().custom_metadata_map["state_size"])), np.float32)
    for _ in range(12):
        action, state = session.run(None, {"observation": env.window.newest_reading(history)[None], "state": state})
        np.testing.assert_allclose(action[0], model.predict(history, deterministic=True)[0], atol=1e-2)
        history = env.step(action[0])[0]
