import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.wrappers import RescaleAction
from helpers import make_model, randomize_weights
from linear_plant import LinearPlant
from stable_baselines3 import DQN, SAC

from sb3_latent import FallbackControllerWrapper, SensorHistoryWrapper, export_onnx


def assert_closed_loops_match(model, env, sends_applied_action):
    """``env`` has a fallback that is given no limit but ``max_move``, and that overrides every fifth action."""
    session, observation = onnxruntime.InferenceSession("policy.onnx"), env.reset(seed=0)[0]
    state = np.zeros((2, int(session.get_modelmeta().custom_metadata_map["state_size"])), np.float32)
    applied_action, actions = env.get_wrapper_attr("get_controller_action")(), []
    for step in range(30):
        reading = env.window.newest_reading(observation) if isinstance(env, SensorHistoryWrapper) else observation
        inputs = {"observation": np.stack([reading] * 2), "state": state}
        if sends_applied_action or step == 0:
            inputs["applied_action"] = np.stack([applied_action] * 2)
        action, state = session.run(None, inputs)
        is_overridden = sends_applied_action and step % 5 == 4
        observation, *_, info = env.step(
            model.predict(observation, deterministic=True)[0] * (np.nan if is_overridden else 1)
        )
        applied_action = info["applied_action"]
        if step and sends_applied_action and isinstance(env, SensorHistoryWrapper):  # the history's previous row
            width = env.window.row_width
            np.testing.assert_allclose(state[0, : 3 * width], observation[: 3 * width], atol=1e-4)
        actions.append(applied_action)
        if not is_overridden:
            np.testing.assert_allclose(action[1], applied_action, atol=0.02)
    assert np.ptp(actions) >= 1


@pytest.mark.parametrize("has_history", [True, False])
def test_file_includes_max_move_and_follows_overrides(has_history):
    env = FallbackControllerWrapper(LinearPlant(), lambda reading: 5, max_move=4)
    env = RescaleAction(env, np.float32([-1]), np.float32([1]))
    env = SensorHistoryWrapper(env, 4) if has_history else env
    model = randomize_weights(make_model(SAC, env).learn(16))
    model.save("model.zip")
    export_onnx("model.zip", "policy.onnx")
    onnx.checker.check_model("policy.onnx", full_check=True)
    for sends_applied_action in (True, False):
        assert_closed_loops_match(model, env, sends_applied_action)
    session = onnxruntime.InferenceSession("policy.onnx")
    state = np.zeros((1, int(session.get_modelmeta().custom_metadata_map["state_size"])), np.float32)
    state = session.run(None, {"observation": np.float32([[350, 0, 350]]), "state": state})[1]
    action, next_state = session.run(None, {"observation": np.float32([[np.nan, 0, 350]]), "state": state})
    assert np.isnan(action).all() and np.array_equal(state, next_state)


def test_discrete_overrides_and_bounds_that_the_file_cannot_include():
    env = SensorHistoryWrapper(
        FallbackControllerWrapper(LinearPlant(is_discrete=True), lambda reading: 2, {0: (0, 999)}), 4
    )
    model = randomize_weights(make_model(DQN, env).learn(16))
    with pytest.raises(ValueError, match=r"needs your controller for safe_bounds.*'FallbackControllerWrapper'"):
        export_onnx(model, "policy.onnx")
    export_onnx(model, "policy.onnx", external_wrappers=["FallbackControllerWrapper"])
    assert_closed_loops_match(model, env, sends_applied_action=True)
