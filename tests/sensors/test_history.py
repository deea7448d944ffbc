import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env as gymnasium_check
from helpers import BOX, CONTINUOUS, DISCRETE, RandomEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_latent import SensorHistoryWrapper
from sb3_latent.data.transitions import Transitions
from sb3_latent.pretraining.observer.window_dataset import build_window_dataset

TEMPERATURE_SPACE = spaces.Box(290, 310, (2,))
ACTION_SPACES = [DISCRETE, CONTINUOUS, spaces.Discrete(2, start=5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]


def test_rows_match_expected_values():
    env, unwrapped_env = (
        SensorHistoryWrapper(RandomEnv(TEMPERATURE_SPACE, CONTINUOUS), 3),
        RandomEnv(spaces.Box(290, 310, (2,))),
    )
    for seed in (0, 1):  # reset() clears the previous episode
        first, second = unwrapped_env.reset(seed=seed)[0], unwrapped_env.step(0)[0]
        reset_history, step_history = env.reset(seed=seed)[0], env.step(np.float32([3, 0.125]))[0]
        np.testing.assert_array_equal(reset_history.reshape(3, 5), [[*first, 0, 0, 0]] * 2 + [[*first, 0, 0, 1]])
        np.testing.assert_array_equal(
            step_history.reshape(3, 5), [[*first, 0, 0, 0], [*first, 0, 0, 1], [*second, 1, -0.5, 1]]
        )


@given(st.sampled_from(ACTION_SPACES), st.integers(2, 12))
def test_pretraining_windows_match_wrapper_observations(action_space, length):
    env, records = SensorHistoryWrapper(RandomEnv(BOX, action_space), length), []
    env.reset(seed=0)
    action_space.seed(0)
    for _ in range(12):
        history = env.reset()[0]
        for step in range(8):
            records.append((history, action := action_space.sample(), step))
            assert history in env.observation_space
            history = env.step(action)[0]
    histories, actions, step_indices = map(np.array, zip(*records, strict=True))
    windows = build_window_dataset(
        Transitions(env.window.newest_reading(histories), actions, step_indices == 0), env.window, action_space, 0
    )
    np.testing.assert_allclose(
        windows.rows.reshape(72, -1), histories[(step_indices > 0) & (step_indices < 7)], atol=1e-6
    )
    validation_mask = windows.validation_mask.reshape(12, 6)
    assert (validation_mask == validation_mask[:, :1]).all() and 0 < validation_mask.mean() < 0.5


def test_action_is_recorded_before_step_modifies_it_in_place():
    class InPlaceScalingEnv(RandomEnv):
        def step(self, action):
            action *= 0.4
            return super().step(action)

    env = SensorHistoryWrapper(InPlaceScalingEnv(BOX, CONTINUOUS), 2)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.step(np.float32([3, 0.125]))[0][-3:], [1, -0.5, 1])


@pytest.mark.parametrize(
    ("space", "valid_action", "invalid_action"),
    [(spaces.Discrete(3, start=-1), -1, 2), (spaces.MultiDiscrete([2, 3], start=[0, 1]), [0, 3], [0, 0])],
)
def test_action_that_ignores_start_is_rejected(space, valid_action, invalid_action):
    env = SensorHistoryWrapper(RandomEnv(BOX, space))
    env.reset(seed=0)
    env.step(valid_action)
    with pytest.raises(ValueError, match=r"SB3's policies ignore start.*start=0"):
        env.step(invalid_action)
    assert env.unwrapped.total_steps == 1


def test_dict_keeps_its_keys_and_adds_history_key():
    space = spaces.Dict(
        speed=TEMPERATURE_SPACE, gear=DISCRETE, desired_goal=BOX, camera=spaces.Box(0, 255, (1, 8, 8), np.uint8)
    )
    env = SensorHistoryWrapper(RandomEnv(space), 2)
    observation = env.reset(seed=0)[0]
    assert observation in env.observation_space and observation.keys() == {*space.keys(), "history"}
    newest_reading = env.window.newest_reading(observation["history"])
    np.testing.assert_array_equal(newest_reading, [*np.eye(3)[observation["gear"]], *observation["speed"]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "FrozenLake-v1"])
def test_passes_env_checkers_and_rebuilds_from_spec(env_id):
    env = SensorHistoryWrapper(gym.make(env_id), length=5)
    gymnasium_check(env, skip_render_check=True)
    sb3_check(env)
    assert gym.make(env.spec).observation_space.window == pickle.loads(pickle.dumps(env.observation_space)).window


@pytest.mark.parametrize(
    ("env", "length", "message"),
    [
        (RandomEnv(), 0, "length must be"),
        (RandomEnv(), 2.5, "length must be"),
        (SensorHistoryWrapper(RandomEnv()), 4, "only once"),
        (RandomEnv(spaces.Tuple([BOX])), 4, "FlattenObservation"),
        (RandomEnv(BOX, spaces.Box(-np.inf, np.inf, (1,))), 4, "finite bounds"),
        (gym.wrappers.ClipAction(RandomEnv(BOX, CONTINUOUS)), 4, "ClipAction.*remove"),
    ],
)
def test_invalid_arguments(env, length, message):
    with pytest.raises(ValueError, match=message):
        SensorHistoryWrapper(env, length)
