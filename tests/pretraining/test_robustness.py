"""Fits are correct with outliers, large offsets, loads and short episodes, and reject inconsistent actions."""

from contextlib import nullcontext
from dataclasses import replace

import gymnasium as gym
import numpy as np
import plants
import pytest
import torch as th
from gymnasium import spaces
from helpers import RandomEnv
from stable_baselines3.common.env_util import make_vec_env

from sb3_latent import GaussianNoiseWrapper, SensorHistoryWrapper, Transitions, pretrain_encoder
from sb3_latent.data.outliers import compute_inlier_bounds
from sb3_latent.pretraining.diagnostics import format_error_table
from sb3_latent.pretraining.pretrain import run_pretraining


class Plant(gym.Env):
    """A first-order or second-order lag. The action is a percentage, and `load` is in the same unit."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(0, 100, (1,))

    def __init__(self, noise_std=0.09, order=1, load=0.0):
        self.noise_std, self.order, self.load = noise_std, order, load

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.rate = 0.0
        return self.read_sensor(), {}

    def step(self, action):
        drive = (float(action[0]) - 50 - self.load) / 50
        self.rate = 0.5 * drive if self.order == 1 else 0.9 * self.rate + 0.05 * drive
        self.level += self.rate - 0.002 * self.level
        return self.read_sensor(), 0.0, False, False, {}

    def read_sensor(self):
        return np.array([self.level + self.np_random.normal(0, self.noise_std)])


def make_env(**options):
    return SensorHistoryWrapper(Plant(**options))


def record_log(env, step_count=600, seed=0, controller=None, dither=0.2):
    """Record random actions or, with a `controller`, its output plus a `dither` as a fraction of the action range."""
    env.action_space.seed(seed)
    history, is_start, rows = env.reset(seed=seed)[0], True, []
    for _ in range(step_count):
        reading, action = env.window.newest_reading(history), env.action_space.sample()
        if controller is not None:
            action = np.clip(controller(reading) + dither * (action - 50), 0, 100)
        rows.append((reading, action, is_start))
        history, _, _, is_start, _ = env.step(action)
        if is_start:
            history = env.reset()[0]
    return Transitions(*map(np.array, zip(*rows, strict=True)))


def get_histories(result):
    return result.windows.rows.reshape(len(result.windows.rows), -1)


def compute_rms(errors):
    return np.sqrt(np.square(errors).mean())


@pytest.mark.parametrize("indices", [[210], [0], [599], [100, 101, 102, 300, 450]])
def test_observer_ignores_sentinels(indices):
    env = make_env()
    log = record_log(env)
    readings = log.observations.copy()
    readings[indices] = 9999
    expected, actual = (run_pretraining(env, transitions=data) for data in (log, replace(log, observations=readings)))
    histories = get_histories(expected)
    th.testing.assert_close(actual.encoder(histories)[:, 0], expected.encoder(histories)[:, 0], atol=0.01, rtol=0)
    np.testing.assert_allclose(actual.encoder.fitted_range, expected.encoder.fitted_range, atol=0.5)
    for name in ("noise_std", "prediction_rmse", "persistence_rmse"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=0.1)


@pytest.mark.parametrize(("row_count", "index"), [(50, 20), (1000, 20), (1000, 990)])
def test_autoencoder_ignores_sentinels(row_count, index):
    states = np.random.default_rng(0).normal([20, 350], [1, 0], (row_count, 2))
    with_sentinels = states.copy()
    with_sentinels[index] = 9999
    expected, actual = (pretrain_encoder(rows, max_steps=30) for rows in (states, with_sentinels))
    th.testing.assert_close(actual(states), expected(states), atol=0.1, rtol=0)
    assert actual.fitted_range == expected.fitted_range
    assert actual.validation_loss == pytest.approx(expected.validation_loss, rel=0.3)


def test_transients_and_rare_flags_are_not_outliers():
    steps = np.arange(2000)
    rows = np.c_[80 - 60 * np.exp(-steps / 10), steps == 700, steps != 700, 40 * (abs(steps - 900) < 5)]
    for noise_std in (0, 0.01):
        noisy_rows = np.random.default_rng(0).normal(rows, noise_std)
        np.testing.assert_array_equal(compute_inlier_bounds(noisy_rows), [noisy_rows.min(0), noisy_rows.max(0)])


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize("offset", [1e5, 1e6])
def test_observer_is_invariant_to_a_large_offset(offset, is_fitted):
    env = make_env()
    log = record_log(env)
    log = replace(log, observations=np.round(16 * log.observations) / 16)  # exact in float32 at either offset
    results = [
        run_pretraining(env, transitions=replace(log, observations=log.observations.astype(float) + shift))
        for shift in (0, offset)
    ]
    encoders = [result.encoder for result in results]
    if not is_fitted:
        encoders = [pretrain_encoder(env, limits=(shift - 8, shift + 8)) for shift in (0, offset)]
    (levels, rates), (shifted_levels, shifted_rates) = (
        encoder.estimate(get_histories(result)) for encoder, result in zip(encoders, results, strict=True)
    )
    assert ["offset" in encoder.weights for encoder in encoders] == [False, True]
    np.testing.assert_allclose(
        shifted_levels.astype(float) - offset, levels, atol=0.51 * np.spacing(np.float32(offset))
    )
    np.testing.assert_allclose(shifted_rates, rates, atol=1e-4)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("load", [-40, 40])
def test_level_has_no_steady_offset_under_an_unseen_load(order, load):
    encoder = pretrain_encoder(make_env(order=order), rollout_steps=1000)
    env, errors = make_env(order=order, load=load), []
    env.reset(seed=1)
    for _ in range(400):
        history = env.step([50 + load])[0]
        errors.append(encoder.estimate(history)[0][0] - env.unwrapped.level)
    assert abs(np.mean(errors[24:])) < 0.015
    assert compute_rms(errors[24:]) < 0.7 * 0.09


@pytest.mark.parametrize("length", [2, 3, 5, 24])
def test_constant_reading_is_estimated_exactly_under_any_constant_action(length):
    env = SensorHistoryWrapper(gym.make("Motor-v0"), length)
    encoder = pretrain_encoder(env, rollout_steps=500)
    for action in np.eye(3) - 1 / 3:
        levels = encoder.estimate(np.tile([0.7, 0.2, *action, 1], length))[0]
        np.testing.assert_allclose(levels, [0.7, 0.2], atol=1e-4)


@pytest.mark.parametrize(("env_count", "max_relative_error"), [(32, 0.8), (64, 1.001), (100, 1.001)])
def test_short_episodes_give_levels_no_worse_than_the_readings(env_count, max_relative_error):
    def make_motor():
        return SensorHistoryWrapper(GaussianNoiseWrapper(plants.Motor(), [0.02, 0]))

    encoder = pretrain_encoder(make_vec_env(make_motor, env_count, seed=0), rollout_steps=500)
    env, histories, angles = make_motor(), [], []
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(3, size=100).repeat(4):
        histories.append(env.step(action)[0])
        angles.append(env.unwrapped.angle)
    levels, rates = encoder.estimate(np.array(histories))
    reading_rmse = compute_rms(env.window.newest_reading(np.array(histories))[:, 0] - angles)
    assert compute_rms(levels[:, 0] - angles) < max_relative_error * reading_rmse
    assert compute_rms(rates[:-1, 0] - np.diff(angles)) < 0.8 * compute_rms(np.diff(angles))


def test_channel_that_fails_validation_falls_back_to_its_reading():
    log = record_log(SensorHistoryWrapper(gym.wrappers.TimeLimit(Plant(), 60)))
    flag = np.random.default_rng(0).normal(np.arange(600) % 60 >= 58, 0.01)  # set in each episode's last two steps
    env = SensorHistoryWrapper(RandomEnv(spaces.Box(-np.inf, np.inf, (2,)), Plant.action_space))
    result = run_pretraining(
        env, transitions=replace(log, observations=np.c_[log.observations, flag], columns=("level", "contact"))
    )
    assert result.is_unfiltered.tolist() == [False, True]
    levels = result.encoder.estimate(get_histories(result))[0]
    np.testing.assert_allclose(levels[:, 1], result.windows.latest_readings[:, 1], atol=1e-5)
    assert "too short: contact\n" in format_error_table(result)


@pytest.mark.parametrize("order", [1, 2])
def test_noise_of_a_precise_sensor_is_estimated(order):
    result = run_pretraining(make_env(noise_std=1e-4, order=order), rollout_steps=2000)
    assert result.windows.latest_readings.std() > 1
    assert result.noise_std[0] == pytest.approx(1e-4, rel=0.3)


def test_actions_in_other_units_are_rejected():
    env = make_env()
    log = record_log(env)
    with pytest.raises(ValueError, match=r"covers only 0.* to 0.9.* 0 to 100.*units of step"):
        pretrain_encoder(env, transitions=replace(log, actions=log.actions / 100))
    assert pretrain_encoder(env, transitions=replace(log, actions=49 + log.actions / 50)).validation_loss < 0.5


@pytest.mark.parametrize("is_shifted", [False, True])
@pytest.mark.parametrize(
    ("make_plant", "controller"),
    [
        (Plant, None),
        (lambda: Plant(noise_std=0.01, order=2), None),
        (lambda: gym.make("TankContinuous-v0"), None),
        (lambda: Plant(noise_std=0.03), lambda reading: 50 - 40 * reading),
    ],
)
def test_actions_that_precede_their_readings_are_rejected(make_plant, controller, is_shifted):
    env = SensorHistoryWrapper(make_plant())
    for seed in range(3):
        log = record_log(env, seed=seed, controller=controller)
        with (
            pytest.raises(ValueError, match=r'before its reading.*action_timing="before"')
            if is_shifted
            else nullcontext()
        ):
            pretrain_encoder(env, transitions=replace(log, actions=np.roll(log.actions, int(is_shifted), axis=0)))


@pytest.mark.parametrize(("gain", "noise_std"), [(40, 0.3), (100, 0.09), (10, 1.0)])
def test_feedback_on_noisy_readings_is_not_mistaken_for_a_shift(gain, noise_std):
    env = make_env(noise_std=noise_std)
    for seed in range(5):
        log = record_log(env, seed=seed, controller=lambda reading: 50 - gain * reading)
        assert pretrain_encoder(env, transitions=log, max_steps=0).fitted_range is not None
