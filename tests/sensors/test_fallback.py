from functools import partial

import gymnasium as gym
import numpy as np
import plants
import pytest
from gymnasium.wrappers import RescaleAction, TransformAction
from helpers import ALGORITHMS, DISCRETE, make_model
from hypothesis import given
from hypothesis import strategies as st
from linear_plant import LinearPlant, PIController
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_latent import FallbackControllerWrapper, SensorHistoryWrapper, pretrain_encoder
from sb3_latent.data.rollouts import TransitionRecorder, collect_transitions


class ActionRecorder(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(np.array(action).item())
        return self.env.step(action)


def run_actions(env, powers, seed=0):
    """Return the readings, the applied actions and the fallback's flags."""
    env.reset(seed=seed)
    steps = [env.step(np.float32([power])) for power in powers]
    rows = [(reading, info["applied_action"][0], info["fallback_active"]) for reading, *_, info in steps]
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    ("plant", "controller", "bounds", "lookahead"),
    [
        (plants.Tank(continuous=True), plants.TankPID, (340, 357), 10),
        (plants.Heater(), "plants.HeaterPID", (30, 72), 20),
    ],
)
@pytest.mark.parametrize("power", [0, 100])
def test_constant_extreme_power_stays_within_the_bounds(plant, controller, bounds, lookahead, power):
    unguarded_readings, _, _ = run_actions(FallbackControllerWrapper(plant, controller), [power] * 300)
    assert not bounds[0] < unguarded_readings[-1, 0] < bounds[1]
    env = FallbackControllerWrapper(plant, controller, {0: bounds}, lookahead=lookahead)
    for seed in range(5):
        readings, actions, is_active = run_actions(env, [power] * 300, seed)
        assert bounds[0] < readings[:, 0].min() and readings[:, 0].max() < bounds[1]
        assert is_active.any() and (actions[~is_active] == power).any()


def test_takeover_has_no_windup_and_the_return_has_no_bump():
    env = FallbackControllerWrapper(LinearPlant(), PIController(), {0: (330, 372)})
    readings, actions, is_active = run_actions(env, [65] * 40 + [100] * 80)
    start = is_active.argmax()
    stop = start + is_active[start:].argmin()
    assert start > 40 and stop >= start + 10
    controller = PIController()  # an integral of the first 40 steps' errors would change its actions
    np.testing.assert_allclose(
        actions[start:stop], [controller(row)[0] for row in readings[start - 1 : stop - 1]], rtol=1e-6
    )
    assert 0 < actions[stop] - actions[stop - 1] < 0.15 * (100 - actions[stop - 1])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_controller_replaces_an_action_that_is_not_finite(value):
    env = SensorHistoryWrapper(FallbackControllerWrapper(LinearPlant(), lambda reading: 25))
    histories, actions, is_active = run_actions(env, [60, value, 70])
    assert actions.tolist() == [60, 25, 70] and is_active.tolist() == [False, True, False]
    np.testing.assert_allclose(histories[-1].reshape(24, -1)[-3:, 3], [0.2, -0.5, 0.4])


@given(st.lists(st.floats(-50, 150), min_size=1, max_size=30))
def test_limits_hold_for_any_actions(powers):
    env = FallbackControllerWrapper(LinearPlant(), lambda reading: 40, max_move=5, max_deviation=20)
    _, actions, _ = run_actions(env, powers)
    expected = [40]
    for power in powers:
        expected.append(np.clip(power, max(20, expected[-1] - 5), min(60, expected[-1] + 5)))
    np.testing.assert_allclose(actions, expected[1:], atol=1e-4)


def test_wrappers_do_not_share_a_controllers_state():
    controller = PIController()
    first, second = (FallbackControllerWrapper(LinearPlant(), controller) for _ in range(2))
    run_actions(first, [np.nan] * 5)
    integral = controller.integral
    run_actions(second, [np.nan] * 9, seed=1)
    assert controller.integral == integral != 0


def make_guarded_env(is_rescaled=False):
    env = FallbackControllerWrapper(ActionRecorder(LinearPlant()), lambda reading: 30, max_deviation=8)
    return SensorHistoryWrapper(RescaleAction(env, np.float32([-1]), np.float32([1])) if is_rescaled else env)


@pytest.mark.parametrize(
    ("vec_env_class", "is_rescaled"), [(DummyVecEnv, False), (partial(SubprocVecEnv, start_method="fork"), True)]
)
def test_rollouts_are_a_bounded_dither_and_record_the_applied_action(vec_env_class, is_rescaled):
    env, recorder = vec_env_class([partial(make_guarded_env, is_rescaled)]), TransitionRecorder()
    collect_transitions(env, {None: env.observation_space}, 150, None, 0, recorder, env.observation_space.window)
    applied, recorded = np.array(env.get_attr("actions")[0]), recorder.to_transitions().actions[:, 0]
    env.close()
    assert (applied.min(), applied.max()) == (22, 38) and 0.1 < np.isin(applied, [22, 38]).mean() < 0.4
    np.testing.assert_allclose(50 * (recorded + 1) if is_rescaled else recorded, applied, atol=1e-4)


def test_warmup_and_discrete_rollouts_stay_near_the_controller():
    plant = ActionRecorder(LinearPlant())
    make_model(
        SAC, SensorHistoryWrapper(FallbackControllerWrapper(plant, lambda reading: 30)), rollout_steps=120
    ).learn(120)
    assert 20 <= min(plant.actions) < 23 and 37 < max(plant.actions) <= 40
    plant = ActionRecorder(LinearPlant(is_discrete=True))
    pretrain_encoder(SensorHistoryWrapper(FallbackControllerWrapper(plant, lambda reading: 0)), rollout_steps=300)
    assert set(plant.actions) == {0, 1} and np.mean(plant.actions) < 0.25


@pytest.mark.parametrize("algorithm", [algorithm for algorithm in ALGORITHMS if algorithm is not MaskablePPO])
def test_any_algorithm_learns_behind_the_fallback(algorithm):
    is_discrete = ALGORITHMS[algorithm][1] == DISCRETE
    plant = ActionRecorder(LinearPlant(is_discrete))
    make_model(algorithm, FallbackControllerWrapper(plant, lambda reading: 1, {0: (0, 1)})).learn(20)
    assert set(plant.actions) == {1}


def test_spec_rebuilds_the_wrapper():
    env = FallbackControllerWrapper(gym.make("Pendulum-v1"), "plants.HeaterPID", {0: (30, 70)}, max_move=5)
    copy = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert copy.safe_bounds == {0: (30, 70)} and copy.max_move == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(safe_bounds={3: (0, 1)}), "indices from 0 to 2"),
        (dict(safe_bounds={0: (1, 0)}), "low < high"),
        (dict(safe_bounds=(0, 1)), "safe_bounds must map"),
        (dict(max_move=0), "max_move must be a positive number"),
        (dict(max_deviation=[1, 2]), r"max_deviation must be .* shape \(1,\)"),
        (dict(env=LinearPlant(is_discrete=True), max_move=1), "unless the action space is a Box"),
        (dict(lookahead=0), "lookahead must be a positive integer"),
        (dict(controller="plants.Missing"), "controller must be an importable"),
        (dict(env=SensorHistoryWrapper(LinearPlant())), "Use the order"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        FallbackControllerWrapper(**{"env": LinearPlant(), "controller": PIController, **arguments})


def test_other_action_wrapper_between_fallback_and_history_is_refused():
    env = FallbackControllerWrapper(LinearPlant(), PIController)
    env = SensorHistoryWrapper(TransformAction(env, np.square, env.action_space))
    with pytest.raises(ValueError, match="TransformAction is outside FallbackControllerWrapper"):
        make_model(PPO, env).learn(16)
