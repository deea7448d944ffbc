"""A pretrained encoder's fitted range and forecasts are validated against the first observations."""

from contextlib import closing, nullcontext
from dataclasses import replace

import gymnasium as gym
import numpy as np
import plants
import pytest
from gymnasium import spaces
from helpers import ALGORITHMS, RandomEnv, get_extractors, make_model
from sb3_contrib import ARS
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import Encoder, GaussianNoiseWrapper, SensorHistoryWrapper, pretrain_encoder
from sb3_latent.data.range_validation import check_predictions, check_range
from sb3_latent.data.rollouts import TransitionRecorder, collect_transitions
from sb3_latent.sb3_adapter.startup_callbacks import RangeCheckCallback

KELVIN, PASCAL, CELSIUS, BAR = (345, 355), (99e3, 104e3), (72, 82), (0.99, 1.04)


def sample_states(ranges, row_count=200):
    return np.random.default_rng(0).uniform(*np.transpose(ranges), (row_count, len(ranges)))


def fit_encoder(*ranges):
    return replace(pretrain_encoder(sample_states(ranges), max_steps=0), columns=("heat", "pressure")[: len(ranges)])


def make_env(algorithm, *ranges):
    return RandomEnv(spaces.Box(*np.float32(ranges).T), ALGORITHMS[algorithm][1])


@pytest.mark.parametrize(
    ("fitted", "observed"),
    [
        ([CELSIUS], [KELVIN]),
        ([(20, 80)], [(293, 353)]),
        ([KELVIN], [CELSIUS]),
        ([BAR], [PASCAL]),
        ([(1e5, 5e5)], [(1, 5)]),
        ([(-0.5, 0.5)], [(-500, 500)]),
        ([(-3, 3)], [KELVIN]),
        ([(20, 22), (-1, 1)], [(-1, 1), (20, 22)]),
        ([(50, 52), (70, 72)], [(70, 72), (50, 52)]),
    ],
)
def test_different_units_or_order_raise(fitted, observed):
    with pytest.raises(ValueError, match="heat was fitted on"):
        check_range(fit_encoder(*fitted), sample_states(observed, 32), "the observations")


@pytest.mark.parametrize(
    ("fitted", "observed"),
    [
        ([(350, 350)], [(20, 20)]),  # a setpoint that is constant in the log
        ([(0, 0)], [(900, 900)]),
        ([(349.99, 350.01)], [(353, 353)]),  # the same with noise
        ([(-0.03, 0.03)], [(1, 1)]),
        ([(79, 81)], [(20, 22)]),  # a cold start
        ([(1000, 3000)], [(0, 0.1)]),  # a start from rest
        ([(0.99, 1), (-0.05, 0.05)], [(-1, -0.9), (-0.4, 0.4)]),  # a log of a pendulum that is held upright
    ],
)
def test_different_operating_point_passes(fitted, observed):
    assert check_range(fit_encoder(*fitted), sample_states(observed, 32), "the observations") is None


@pytest.mark.parametrize(
    ("algorithm", "wrap"),
    [(DQN, lambda env: env), (ARS, lambda env: env), (PPO, VecNormalize), (DQN, lambda env: VecFrameStack(env, 3))],
)
def test_learn_raises_on_range_mismatch(algorithm, wrap):
    fit_encoder(CELSIUS, BAR).save("encoder.pt")
    env = wrap(DummyVecEnv([lambda: make_env(algorithm, KELVIN, PASCAL)]))
    model = make_model(algorithm, env, encoder=Encoder.load("encoder.pt"))
    with pytest.raises(ValueError, match=r"heat was fitted on 72.* to 81.* and reads 3[45].*units.*order"):
        model.learn(1000)
    assert model.num_timesteps <= 32
    assert make_model(algorithm, env, encoder=fit_encoder(KELVIN, PASCAL)).learn(40).num_timesteps >= 40
    assert make_model(algorithm, env, encoder="encoder.pt", check_range=False).learn(40).num_timesteps >= 40


def test_drift_after_the_check_does_not_raise():
    class DriftCallback(BaseCallback):
        def _on_step(self):
            if self.n_calls == 40:
                assert not any(
                    isinstance(callback, RangeCheckCallback) for callback in self.locals["callback"].callbacks
                )
                env.observation_space = spaces.Box(1e5, 2e5, (1,))
            return True

    env = make_env(DQN, KELVIN)
    model = make_model(DQN, env, encoder=fit_encoder(KELVIN)).learn(100, DriftCallback())
    assert model.learn(40)._last_obs.min() >= 1e5


def test_learn_raises_again_after_a_failed_check():
    model = make_model(DQN, make_env(DQN, KELVIN), encoder=fit_encoder(CELSIUS))
    for _ in range(2):
        with pytest.raises(ValueError, match="heat was fitted on"):
            model.learn(100)


def test_sentinel_does_not_conceal_different_units():
    states = sample_states([CELSIUS])
    states[50] = 9999
    with pytest.raises(ValueError, match=r"fitted on 72.* to 81.* and reads 34"):
        check_range(pretrain_encoder(states, max_steps=0), sample_states([KELVIN], 32), "the observations")


def fit_observer_to_scaled_log(env, seed, factor=1.0):
    collect_transitions(
        env, {None: env.observation_space}, 500, None, seed, recorder := TransitionRecorder(), env.window
    )
    rollouts = recorder.to_transitions()
    return pretrain_encoder(env, transitions=replace(rollouts, observations=factor * rollouts.observations))


def record_first_steps(env, seed, hold_steps=1):
    """Return the `histories` and `episode_starts` of 32 steps, with a new random action every `hold_steps`."""
    env.action_space.seed(seed)
    histories, episode_starts = [env.reset(seed=seed)[0]], [True]
    for step in range(31):
        if step % hold_steps == 0:
            action = env.action_space.sample()
        history, _, terminated, truncated, _ = env.step(action)
        episode_starts.append(terminated or truncated)
        histories.append(env.reset()[0] if episode_starts[-1] else history)
    return np.array(histories)[:, None], np.array(episode_starts)[:, None]


@pytest.mark.parametrize("factor", [1, 57.3, 1000])
def test_predictions_reject_a_log_in_other_units(factor):
    env = SensorHistoryWrapper(gym.make("Motor-v0"))
    encoder, message = fit_observer_to_scaled_log(env, 0, factor), r"match the steps.*channel 0.*degrees.* Hint\.$"
    for seed in range(10):
        with pytest.raises(ValueError, match=message) if factor > 1 else nullcontext():
            check_predictions(encoder, *record_first_steps(env, seed), "the steps", " Hint.")


class LoadedTank(plants.Tank):
    """Starts `cooling` K colder, and loses `load` K in each step."""

    def __init__(self, load=0.0, cooling=0.0):
        super().__init__(continuous=True)
        self.load, self.cooling = load, cooling

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.liquid, self.heater = self.liquid - self.cooling, self.heater - self.cooling
        return self.read_sensors(), {}

    def step(self, action):
        self.liquid -= self.load
        return super().step(action)


@pytest.mark.parametrize("noise_std", [0, 0.09])
def test_predictions_accept_a_load_and_another_operating_point(noise_std):
    def make_tank(**options):
        tank = gym.wrappers.TimeLimit(LoadedTank(**options), 40)
        return SensorHistoryWrapper(GaussianNoiseWrapper(tank, [noise_std, noise_std, 0, 0]))

    for seed in range(3):
        encoder = fit_observer_to_scaled_log(make_tank(), seed)
        for options in ({}, dict(load=0.5), dict(load=-0.5), dict(cooling=55)):
            for hold_steps in (1, 8, 32):
                check_predictions(encoder, *record_first_steps(make_tank(**options), seed, hold_steps), "the steps")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "Tank-v0"])
def test_predictions_accept_a_correct_observer_and_a_sentinel(env_id):
    env = SensorHistoryWrapper(gym.make(env_id))
    encoder = fit_observer_to_scaled_log(env, 0)
    for seed in range(10):
        for hold_steps in (1, 32):
            histories, episode_starts = record_first_steps(env, seed, hold_steps)
            check_predictions(encoder, histories, episode_starts, "the steps")
            rows = histories.reshape(32, env.window.length, -1)
            for age in range(env.window.length):
                rows[3 + age, -1 - age, 0] = 9999
            check_predictions(encoder, histories, episode_starts, "the steps")


def test_predictions_are_not_checked_without_a_fitted_observer():
    env = SensorHistoryWrapper(gym.make("Motor-v0"))
    histories, episode_starts = record_first_steps(env, 0)
    for encoder in (pretrain_encoder(env), fit_encoder(CELSIUS)):
        assert check_predictions(encoder, histories, episode_starts, "the steps") is None


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@pytest.mark.parametrize("log_scale", [1, 57.3])
def test_learn_refuses_an_observer_from_a_log_in_degrees(wrap, log_scale):
    def make_motor(scale=1):
        plant = gym.make("Motor-v0")
        return SensorHistoryWrapper(gym.wrappers.TransformObservation(plant, lambda angles: scale * angles, None))

    encoder = pretrain_encoder(make_motor(log_scale), rollout_steps=500)
    model = make_model(DQN, wrap(DummyVecEnv([make_motor])), encoder=encoder)
    with pytest.raises(ValueError, match="degrees for radians") if log_scale > 1 else nullcontext():
        assert model.learn(40).num_timesteps == 40


@pytest.mark.parametrize("fitted", [KELVIN, CELSIUS])
def test_asynchronous_ars_is_checked_on_its_first_observation(fitted):
    model = make_model(ARS, make_env(ARS, KELVIN), encoder=fit_encoder(fitted))
    workers = AsyncEval([lambda: DummyVecEnv([lambda: make_env(ARS, KELVIN)])], model.policy, "fork")
    with (
        closing(workers),
        pytest.raises(ValueError, match="heat was fitted on") if fitted is CELSIUS else nullcontext(),
    ):
        assert model.learn(40, async_eval=workers).num_timesteps >= 40
        assert get_extractors(model)[0].spec.scaling is None  # as in the workers
