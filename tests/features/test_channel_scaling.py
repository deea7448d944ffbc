"""The scaling that channels get, for the agent and for the latent."""

import json

import gymnasium as gym
import numpy as np
import plants  # noqa: F401
import pytest
import torch as th
from gymnasium import spaces
from helpers import ROOT, RandomEnv, compute_features, get_extractors, make_model, make_ranged_env, run_without_updates
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import LatentAugmentedExtractor, SensorHistoryWrapper, pretrain_encoder
from sb3_latent.features.channel_scaling import estimate_ranges

# Kelvins, pascals, an ordinary channel, a strain, and a supply voltage
RANGES = [(345, 355), (99e3, 104e3), (-2, 2), (-1e-4, 1e-4), (4.9, 5.1)]
STATES = np.random.default_rng(0).uniform(*np.transpose(RANGES), (500, 5)).astype(np.float32)


class ReplayEnv(gym.Env):
    """Returns the given readings in order, in one episode."""

    def __init__(self, readings, low=-np.inf, high=np.inf):
        self.readings = np.float32(readings)
        self.observation_space, self.action_space = spaces.Box(low, high, self.readings.shape[1:]), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.index = 0
        return self.readings[0], {}

    def step(self, action):
        self.index += 1
        return self.readings[self.index % len(self.readings)], 0.0, False, False, {}


def calibrate(env, step_count=300, **extractor_kwargs):
    return run_without_updates(make_model(DQN, env, **extractor_kwargs), step_count)


def test_channels_far_from_unit_size_are_standardized_and_others_stay_raw():
    model = make_model(DQN, make_ranged_env(DQN, RANGES))
    initial_features = compute_features(model, STATES)
    features = compute_features(run_without_updates(model, 1000), STATES)
    standardized = features[:, [0, 1, 3, 4]]
    np.testing.assert_allclose([standardized.mean(axis=0), standardized.std(axis=0)], [[0] * 4, [1] * 4], atol=0.15)
    assert features[:, 5:15].std(axis=0).min() > 0.1 and np.median(features[:, 15:].std(axis=0)) > 0.1
    ordinary_columns = [2, 5 + 2, 5 + 7]  # the channel and its two units
    np.testing.assert_array_equal(features[:, ordinary_columns], initial_features[:, ordinary_columns])


@pytest.mark.parametrize(
    ("center", "half_range", "bounds"),
    [
        (0.87, 0.03, (-np.inf, np.inf)),
        (0.87, 0.03, (0, 1)),
        (0.87, 0.03, (-5, 5)),
        (0, 0.05, (-np.inf, np.inf)),
        (350, 3, (0, 1000)),
        (1e5, 1, (-np.inf, np.inf)),
        (1e6, 1, (1e6 - 9, 1e6 + 9)),
    ],
)
def test_latent_resolves_the_variation_at_any_offset(center, half_range, bounds):
    readings = np.random.default_rng(0).uniform(center - half_range, center + half_range, (300, 1))
    model = calibrate(ReplayEnv(readings, *bounds))
    states = np.linspace(center - half_range, center + half_range, 9, dtype=np.float32)[:, None]
    features = compute_features(model, states)
    assert np.ptp(features[:, 1:3], axis=0).max() > 0.4
    assert (np.diff(features[:, 1]) > 0).all() and np.abs(features).max() < 8
    if abs(center) < 3:
        np.testing.assert_array_equal(features[:, :1], states)
    # A float64 evaluation of the same weights shows the rounding error of the first layer.
    weights = {name: tensor.double().numpy() for name, tensor in get_extractors(model)[0].encoder.weights.items()}
    expected = np.arctan((states - weights.get("offset", 0)) @ weights["weight0"] + weights["bias0"])
    np.testing.assert_allclose(features[:, 1:3], expected * weights["unit_amplitudes"], atol=1e-4)


@given(st.integers(0, 199), st.sampled_from([9999, -9999, 3e38]), st.sampled_from([(0, 1), (0.87, 0.02), (350, 2)]))
def test_one_outlier_does_not_change_the_ranges(row_index, sentinel, distribution):
    readings = np.random.default_rng(0).normal([distribution[0], 1e5], [distribution[1], 300], (200, 2))
    corrupted, bounds = readings.copy(), np.full((2, 2), np.nan)
    corrupted[row_index, 0] = sentinel
    expected, actual = estimate_ranges(readings, bounds), estimate_ranges(corrupted, bounds)
    np.testing.assert_array_equal(actual.is_rescaled, expected.is_rescaled)
    np.testing.assert_allclose(actual.scale, expected.scale, rtol=0.05)
    assert (np.abs(actual.center - expected.center) < 0.05 * expected.scale).all()


def test_a_sentinel_leaves_an_ordinary_channel_raw():
    readings = np.random.default_rng(0).normal(size=(300, 2))
    readings[5, 0] = 9999
    states = np.float32([[-1, 0], [1, 0]])
    expected = compute_features(make_model(DQN, ReplayEnv(readings)), states)
    np.testing.assert_array_equal(compute_features(calibrate(ReplayEnv(readings)), states), expected)


@pytest.mark.parametrize("bounds", [(250, 700), (-np.inf, np.inf)])
def test_values_far_outside_the_calibrated_range_are_compressed(bounds):
    model = calibrate(ReplayEnv(293 + 0.002 * np.arange(300)[:, None], *bounds))
    features = compute_features(model, [[293], [300], [400], [600], [9999]])
    assert (np.diff(features[:, 0]) > 0.1).all()
    assert np.abs(features).max() < 10


def test_a_constant_setpoint_shares_the_scale_of_its_measurement():
    temperatures = np.random.default_rng(0).uniform(20, 70, 300)
    model = calibrate(ReplayEnv(np.column_stack([temperatures, np.full(300, 77)]), 0, 100))
    features = compute_features(model, [[20, 20], [50, 50], [80, 80]])
    np.testing.assert_array_equal(features[:, 0], features[:, 1])
    assert np.abs(features[:, :2]).max() < 3
    np.testing.assert_allclose(features[:, 4:6], 0, atol=1e-5)  # the units of the tracking error


def test_a_constant_channel_is_scaled_by_its_bounds():
    features = compute_features(calibrate(ReplayEnv(np.full((9, 1), 77), 0, 100)), [[0], [50], [100]])
    np.testing.assert_allclose(features[:, 0], [-2, 0, 2])


def test_a_measurement_and_its_setpoint_get_units_for_their_difference():
    model = calibrate(gym.make("Tank-v0"), 400)
    scale = 2 * get_extractors(model)[0].spec.scaling.scale[0]
    features = compute_features(model, [[347, 350, 1e5, 347], [352, 350, 1e5, 352], [352, 350, 1e5, 351]])
    assert features[:, 4 + 4].tolist() == pytest.approx([0, 0, 0.6 * np.arctan(3 / scale)], abs=1e-4)
    assert features[:, 4 + 7].tolist() == pytest.approx([0, 0, -0.6 * np.arctan(12 / scale)], abs=1e-4)


def test_a_pretrained_encoder_is_unchanged_beside_the_scaled_observation():
    encoder = pretrain_encoder(STATES, max_steps=1)
    features = compute_features(calibrate(make_ranged_env(DQN, RANGES), encoder=encoder), STATES)
    assert np.abs(features[:, :5]).max() < 3
    np.testing.assert_array_equal(features[:, 5:], encoder(STATES))


def test_true_bounds_of_large_channels_give_the_latent_that_no_bounds_give():
    envs = RandomEnv(spaces.Box(*np.float32(RANGES).T)), make_ranged_env(DQN, RANGES)
    bounded, unbounded = (compute_features(calibrate(env, 400), STATES)[:, [5 + 0, 5 + 1]] for env in envs)
    np.testing.assert_allclose(bounded, unbounded, atol=0.02)


def test_the_paper_scales_nothing():
    space = spaces.Box(*np.float32(RANGES).T)
    encoder = pretrain_encoder(space, "paper", max_steps=0)
    features = compute_features(make_model(DQN, RandomEnv(space), encoder=encoder).learn(20), STATES)
    np.testing.assert_array_equal(features, np.hstack([STATES, encoder(STATES)]))
    assert "offset" not in pretrain_encoder(STATES, "paper", max_steps=0).weights


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "LunarLander-v3"])
def test_unit_size_tasks_give_the_stored_features(env_id):
    model = calibrate(gym.make(env_id), 1000)
    states = model.replay_buffer.observations[:1000, 0]
    with th.no_grad():
        expected = LatentAugmentedExtractor(model.observation_space)(th.tensor(states))
    np.testing.assert_array_equal(compute_features(model, states), expected)
    stored = json.loads((ROOT / "tests/fixtures/version_2/unit_size_features.json").read_text())[env_id]
    # The tolerance covers the rounding of pretraining on another processor.
    np.testing.assert_allclose(compute_features(model, stored["observations"]), stored["features"], atol=2e-3)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 4), {}),
        (SensorHistoryWrapper, {}),
        (SensorHistoryWrapper, dict(rollout_steps=200)),
    ],
)
def test_stacks_and_histories_of_the_tank(wrap, options):
    model = calibrate(wrap(gym.make("Tank-v0")), 400, **options)
    features = compute_features(model, model.replay_buffer.observations[:400, 0])  # includes episode starts
    assert np.abs(features).max() < 5
    assert (features.std(axis=0) > 0.05)[:28].mean() > 0.75


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize, lambda env: VecFrameStack(env, 3)])
def test_naming_the_default_recipe_changes_nothing(wrap):
    default, named = (
        calibrate(wrap(DummyVecEnv([lambda: gym.make("Tank-v0")])), encoder=name) for name in (None, "smooth")
    )
    assert get_extractors(default)[0].spec == get_extractors(named)[0].spec


@pytest.mark.parametrize("options", [dict(noise_std=0.05), dict(encoder="multiscale")])
def test_a_recipe_in_physical_units_is_rescaled_under_normalization(options):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("Tank-v0")]))
    model = calibrate(env, **options)
    observations = env.normalize_obs(model.replay_buffer.observations[:300, 0])
    features = compute_features(model, observations)
    np.testing.assert_array_equal(features[:, :4], observations)
    assert np.median(features[:, 4:].std(axis=0)) > 0.1
