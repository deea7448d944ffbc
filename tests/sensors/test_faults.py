import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import BOX, RandomEnv
from hypothesis import given
from hypothesis import strategies as st

from sb3_latent import GaussianNoiseWrapper, SensorFaultWrapper


def collect_readings(env, seed=0, steps=8):
    return [env.reset(seed=seed)[0], *(env.step(0)[0] for _ in range(steps))]


@given(st.lists(st.integers(0, 10), min_size=3, max_size=3))
def test_delay_is_per_channel_and_resets_with_episode(delay):
    env = SensorFaultWrapper(RandomEnv(), delay=delay)
    for seed in (0, 1):
        clean, delayed = np.array(collect_readings(RandomEnv(), seed)), collect_readings(env, seed)
        np.testing.assert_array_equal(delayed, clean[np.maximum(np.arange(9)[:, None] - delay, 0), range(3)])


def test_bias_is_applied_before_quantization():
    env = SensorFaultWrapper(RandomEnv(), resolution=[0.25, 0, 0.25], bias=[0, -7, 0.1])
    clean, faulty = np.array(collect_readings(RandomEnv())), np.array(collect_readings(env))
    expected = np.c_[np.round(clean[:, 0] * 4) / 4, clean[:, 1] - 7, np.round((clean[:, 2] + 0.1) * 4) / 4]
    np.testing.assert_allclose(faulty, expected, atol=1e-6)
    assert all(reading in env.observation_space for reading in faulty)


def test_dropout_repeats_previous_reading_and_is_deterministic():
    env = SensorFaultWrapper(RandomEnv(), dropout=[0, 0.3, 1])
    clean, faulty = (np.array(collect_readings(source, steps=2000)) for source in (RandomEnv(), env))
    is_dropped = faulty[1:] != clean[1:]
    np.testing.assert_allclose(is_dropped.mean(axis=0), [0, 0.3, 1], atol=0.03)
    np.testing.assert_array_equal(faulty[1:][is_dropped], faulty[:-1][is_dropped])
    np.testing.assert_array_equal(faulty, collect_readings(env, steps=2000))
    assert (
        is_dropped != (np.array(collect_readings(env, 1, 2000)) != collect_readings(RandomEnv(), 1, 2000))[1:]
    ).any()


def test_faults_by_key():
    space = spaces.Dict(a=BOX, b=BOX, gear=spaces.Discrete(3))
    clean, faulty = (
        collect_readings(RandomEnv(space)),
        collect_readings(SensorFaultWrapper(RandomEnv(space), delay={"a": 1}, bias=1)),
    )
    np.testing.assert_allclose([faulty[1]["a"], faulty[1]["b"]], [clean[0]["a"] + 1, clean[1]["b"] + 1], atol=1e-6)
    assert faulty[1]["gear"] == clean[1]["gear"]


@pytest.mark.filterwarnings("ignore")
def test_passes_env_checker_and_rebuilds_from_spec():
    env = SensorFaultWrapper(GaussianNoiseWrapper(gym.make("CartPole-v1")), 2, 0.01, 0.5, 0.5)
    check_env(env, skip_render_check=True)
    np.testing.assert_array_equal(collect_readings(gym.make(env.spec), steps=5), collect_readings(env, steps=5))


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (dict(delay=-1), "delay must be finite and not negative"),
        (dict(delay=0.5), "must be an integer"),
        (dict(dropout=20), "from 0 to 1"),
        (dict(resolution=[1, 2]), "one for each channel"),
        (dict(bias=np.nan), "bias must be finite"),
    ],
)
def test_invalid_arguments(faults, message):
    with pytest.raises(ValueError, match=message):
        SensorFaultWrapper(RandomEnv(), **faults)
