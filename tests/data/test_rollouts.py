"""Rollouts validate each step on arrival, and keep the steps that were taken."""

import numpy as np
import pytest
from helpers import CONTINUOUS, FaultyEnv, RandomEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_latent import SensorHistoryWrapper, pretrain_encoder


def test_a_nan_reading_stops_the_rollout_and_keeps_its_steps():
    env = SensorHistoryWrapper(FaultyEnv(nan_step=150), 6)
    with pytest.raises(ValueError, match=r"readings must be finite.*after 150 rollout steps.*transitions") as raised:
        pretrain_encoder(env, rollout_steps=500)
    assert env.unwrapped.total_steps == len(raised.value.transitions) == 150
    assert pretrain_encoder(env, transitions=raised.value.transitions).env_steps == 150


def test_a_failed_fit_keeps_the_steps():
    with pytest.raises(ValueError, match="action") as raised:
        pretrain_encoder(SensorHistoryWrapper(RandomEnv()), rollout_steps=100, policy=lambda reading: 1)
    assert raised.value.transitions.actions.tolist() == [[1]] * 100


@pytest.mark.parametrize("action", [3, 0.5, np.nan, [0, 1]])
def test_an_invalid_action_never_reaches_the_plant(action):
    env = RandomEnv()
    with pytest.raises(ValueError, match=r"policy must return an action in Discrete\(3\)"):
        pretrain_encoder(env, rollout_steps=100, policy=lambda reading: action)
    assert env.total_steps == 0


def test_the_recorded_action_is_the_clipped_one_that_the_plant_received():
    env = FaultyEnv(nan_step=3, action_space=CONTINUOUS)
    with pytest.raises(ValueError, match="finite") as raised:
        pretrain_encoder(env, rollout_steps=100, policy=lambda reading: [9, 0.25])
    assert raised.value.transitions.actions.tolist() == env.actions == [[3, 0.25]] * 3


def test_a_controller_gets_raw_readings_and_its_own_state_in_each_environment():
    calls = []

    class Controller:
        def reset(self):
            self.step_count = 0

        def __call__(self, reading):
            calls.append((self.step_count, reading))
            self.step_count += 1
            return self.step_count % 3

    env = VecNormalize(DummyVecEnv([lambda: SensorHistoryWrapper(FaultyEnv(nan_step=20), 4)] * 2))
    env.obs_rms.mean += 5
    with pytest.raises(ValueError, match="finite") as raised:
        pretrain_encoder(env, rollout_steps=100, policy=Controller())
    step_counts, readings = zip(*calls[::2], strict=True)
    assert list(step_counts) == [step % 8 for step in range(20)]
    np.testing.assert_allclose(readings, raised.value.transitions.observations[:20], atol=1e-5)
    assert np.abs(readings).max() <= 2
