import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch as th
from gymnasium import spaces
from helpers import (
    ALGORITHMS,
    BOX,
    CONTINUOUS,
    RandomEnv,
    make_model,
    predict_actions,
    randomize_weights,
    run_onnx_policy,
)
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import export_onnx
from sb3_latent.cli import main
from sb3_latent.export.model_loader import load_model

STATES = np.random.default_rng(1).normal(size=(7, 3)).astype(np.float32)
PLANT_SPACE = spaces.Box(290, 310, (3,))
READINGS = 300 + 5 * STATES


def make_normalized_env(space=PLANT_SPACE, **kwargs):
    return VecNormalize(DummyVecEnv([lambda: RandomEnv(space, CONTINUOUS)]), **kwargs)


@pytest.mark.parametrize(
    "algorithm", [algorithm for algorithm in ALGORITHMS if algorithm not in (RecurrentPPO, MaskablePPO)]
)
def test_saved_model_of_each_algorithm(algorithm):
    model = randomize_weights(make_model(algorithm).learn(16))
    model.save("model")
    assert main(["export", "model.zip"]) == 0
    assert len(np.unique(predict_actions(model), axis=0)) > 1
    np.testing.assert_allclose(run_onnx_policy(observation=STATES), predict_actions(model, STATES), atol=1e-4)
    assert b".py" not in Path("policy.onnx").read_bytes()
    onnx_model = onnx.load("policy.onnx")
    opset_versions = [opset.version for opset in onnx_model.opset_import]
    assert (onnx_model.ir_version, opset_versions) == (9, [18])  # for onnxruntime 1.17


@pytest.mark.parametrize(
    ("space", "kwargs"),
    [
        (spaces.MultiDiscrete([2, 3]), {}),
        (spaces.MultiBinary(3), dict(policy_kwargs=dict(share_features_extractor=False))),
        (CONTINUOUS, dict(use_sde=True, policy_kwargs=dict(squash_output=True))),
    ],
)
def test_in_memory_stock_model_with_other_action_spaces(space, kwargs):
    model = randomize_weights(PPO("MlpPolicy", RandomEnv(BOX, space), n_steps=8, batch_size=8, **kwargs).learn(8))
    export_onnx(model, "policy.onnx")
    np.testing.assert_allclose(run_onnx_policy(observation=STATES), predict_actions(model, STATES), atol=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
def test_action_masks(compiled):
    model = make_model(MaskablePPO)  # before any forward pass
    if compiled:
        model.policy = th.compile(model.policy, backend="eager")
    export_onnx(model, "policy.onnx")
    assert run_onnx_policy(observation=STATES[:3], action_masks=np.eye(3, dtype=bool)).tolist() == [0, 1, 2]


def test_dict_with_discrete_image_and_normalized_keys():
    space = spaces.Dict(speed=PLANT_SPACE, gear=spaces.Discrete(3), camera=spaces.Box(0, 255, (1, 36, 36), np.uint8))
    env = make_normalized_env(space, norm_obs_keys=["speed"])
    model = randomize_weights(make_model(PPO, env).learn(16))
    export_onnx(model, "policy.onnx")
    inputs = {key: np.stack([space[key].sample() for _ in range(5)]) for key in space}
    np.testing.assert_allclose(run_onnx_policy(**inputs), predict_actions(model, env.normalize_obs(inputs)), atol=1e-4)


def test_her_zip_needs_no_environment():
    space = spaces.Dict(observation=BOX, achieved_goal=BOX, desired_goal=BOX)
    model = SAC("MultiInputPolicy", RandomEnv(space, CONTINUOUS), replay_buffer_class=HerReplayBuffer, buffer_size=9)
    model.save("model")
    export_onnx("model", "policy.onnx", vec_normalize=False)
    inputs = dict.fromkeys(space, STATES)
    np.testing.assert_allclose(run_onnx_policy(**inputs), predict_actions(model, inputs), atol=1e-4)


def test_stacked_frames():
    env = make_normalized_env()
    model = randomize_weights(make_model(PPO, VecFrameStack(env, 2)).learn(16))
    export_onnx(model, "policy.onnx")
    expected = predict_actions(model, np.tile(env.normalize_obs(READINGS), 2))
    np.testing.assert_allclose(run_onnx_policy(observation=np.tile(READINGS, 2)), expected, atol=1e-4)


@pytest.mark.parametrize(("algorithm", "invalid_action"), [(DQN, -1), (SAC, np.nan)])
def test_non_finite_reading_returns_invalid_action(algorithm, invalid_action):
    model = make_model(algorithm, VecNormalize(DummyVecEnv([lambda: RandomEnv(BOX, ALGORITHMS[algorithm][1])])))
    export_onnx(model, "policy.onnx")
    readings = STATES[:4].copy()
    readings[1:, 1] = np.nan, np.inf, -np.inf
    action = run_onnx_policy(observation=readings)
    np.testing.assert_allclose(action[0], predict_actions(model, readings[0]), atol=1e-4)
    np.testing.assert_array_equal(action[1:], np.full_like(action[1:], invalid_action))


def test_zip_with_optimize_memory_usage():
    buffer_kwargs = dict(
        buffer_size=50, optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False}
    )
    model = randomize_weights(DQN("MlpPolicy", RandomEnv(), **buffer_kwargs).learn(8))
    model.save("model")
    assert main(["export", "model.zip", "--not-normalized"]) == 0
    np.testing.assert_array_equal(run_onnx_policy(observation=STATES), predict_actions(model, STATES))


def test_failed_verification_preserves_existing_file():
    Path("policy.onnx").write_text("old")
    model = make_model(PPO)
    predict = model.predict
    model.predict = lambda *args, **kwargs: (predict(*args, **kwargs)[0] + 0.1, None)
    with pytest.raises(RuntimeError, match="disagrees with predict"):
        export_onnx(model, "policy.onnx")
    assert Path("policy.onnx").read_text() == "old"


@pytest.mark.parametrize("space", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[0, 1])])
def test_nonzero_action_start_is_rejected(space):
    with pytest.raises(ValueError, match=r"must have start=0.*SB3's policies ignore start"):
        export_onnx(make_model(PPO, RandomEnv(BOX, space)), "policy.onnx")


def test_invalid_arguments():
    make_model(RecurrentPPO).save("model")
    Path("other.zip").write_text("text")
    with zipfile.ZipFile("model.zip") as complete_zip, zipfile.ZipFile("partial.zip", "w") as partial_zip:
        partial_zip.writestr("data", complete_zip.read("data"))
    with pytest.raises(ValueError, match="RecurrentPPO has a hidden state"):
        export_onnx("model.zip", "policy.onnx", stateful=False)
    for source, output_path, message in [
        ("model.zip", "model.zip", "not a model file"),
        ("other.zip", "policy.onnx", "not an SB3 model"),
        ("partial.zip", "policy.onnx", "corrupt.*policy.pth"),
        (".", "policy.onnx", "not a finished RL Zoo run"),
    ]:
        with pytest.raises(ValueError, match=message):
            export_onnx(source, output_path)


def test_loading_an_n_step_model_does_not_affect_the_next_one():
    DQN("MlpPolicy", RandomEnv(), n_steps=3, buffer_size=9).save("n_step")
    make_model(DQN).save("one_step")
    assert [
        getattr(load_model(Path(name), None)[0].replay_buffer, "n_steps", 1) for name in ("n_step", "one_step")
    ] == [3, 1]
