import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env as gymnasium_check
from helpers import BOX, RandomEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as sb3_check
from stable_baselines3.common.env_util import make_vec_env

from sb3_latent import GaussianNoiseWrapper

DICT_SPACE = spaces.Dict(a=BOX, b=BOX, gear=spaces.Discrete(3))


def sample_noise(env, seed=0, sample_count=4000):
    env.reset(seed=seed)
    return np.array([env.observation(np.zeros(3, np.float32)) for _ in range(sample_count)])


def test_noise_is_independent_across_channels():
    noise = sample_noise(GaussianNoiseWrapper(RandomEnv(), [0.1, 0, 0.3]))
    np.testing.assert_allclose(noise.std(axis=0), [0.1, 0, 0.3], rtol=0.05)
    assert abs(noise.mean(axis=0)).max() < 0.02
    assert abs(np.corrcoef(noise[:, 0], noise[:, 2])[0, 1]) < 0.05
    assert len(np.unique(noise, axis=0)) == len(noise)


def test_noise_is_deterministic_and_independent_of_env_generator():
    env = GaussianNoiseWrapper(RandomEnv(), 1, clip=False)
    first = sample_noise(env, 3)
    np.testing.assert_array_equal(first, sample_noise(env, 3))
    assert not np.array_equal(first, sample_noise(env, 4))
    assert not np.isin(np.float32(env.np_random.standard_normal(3)), sample_noise(env, 4)).any()


def test_nested_wrappers_sample_independent_noise():
    env = GaussianNoiseWrapper(GaussianNoiseWrapper(RandomEnv(), 1, clip=False), 1, clip=False)
    outer, inner = sample_noise(env), sample_noise(env.env)
    assert abs(np.corrcoef(outer.ravel(), inner.ravel())[0, 1]) < 0.05


def test_noise_differs_across_vectorized_envs():
    env = make_vec_env(lambda: GaussianNoiseWrapper(RandomEnv(spaces.Box(0, 0, (3,))), 1, clip=False), 3, seed=0)
    assert len(np.unique(env.reset(), axis=0)) == 3


def test_noise_does_not_change_rewards():
    def collect_rewards(env):
        env.reset(seed=0)
        return [(env.step(2)[1], env.reset()[1], env.step(1)[1]) for _ in range(5)]

    assert collect_rewards(GaussianNoiseWrapper(gym.make("LunarLander-v3"), 0.1)) == collect_rewards(
        gym.make("LunarLander-v3")
    )


@given(st.sampled_from([np.float16, np.float32, np.float64]), st.floats(-3, 3), st.integers(0, 99))
def test_clip_applies_only_to_in_bounds_readings(dtype, value, seed):
    space, reading = spaces.Box(-1, 1, (2, 20), dtype), np.full((2, 20), value, dtype)
    envs = [GaussianNoiseWrapper(RandomEnv(space), 1.0, clip=clip) for clip in (True, False)]
    for env in envs:
        env.reset(seed=seed)
        assert env.observation_space == space
    clipped, unclipped = (env.observation(reading) for env in envs)
    assert clipped.dtype == unclipped.dtype == dtype
    np.testing.assert_array_equal(clipped, np.clip(unclipped, -1, 1) if reading in space else unclipped)
    assert (reading == dtype(value)).all()


@pytest.mark.parametrize(("std", "noisy_keys"), [(0.1, {"a", "b"}), ({"b": [0.1, 0.2, 0.3]}, {"b"})])
def test_dict_observation(std, noisy_keys):
    clean = RandomEnv(DICT_SPACE).reset(seed=0)[0]
    observation = GaussianNoiseWrapper(RandomEnv(DICT_SPACE), std).reset(seed=0)[0]
    assert {key for key in clean if not np.array_equal(clean[key], observation[key])} == noisy_keys


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "LunarLander-v3"])
def test_passes_env_checkers_and_rebuilds_from_spec(env_id):
    env = GaussianNoiseWrapper(gym.make(env_id), std="1e-2")
    gymnasium_check(env, skip_render_check=True)
    sb3_check(env)
    np.testing.assert_array_equal(gym.make(env.spec).reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize(
    ("space", "std", "message"),
    [
        (BOX, -0.1, "not negative"),
        (BOX, np.nan, "finite"),
        (BOX, "low", "must be a number"),
        (BOX, [1, 2], r"shape \(2,\)"),
        (BOX, {"a": 1}, "needs a Dict"),
        (spaces.Box(0, 9, (2,), np.int64), 1, "Box of floats"),
        (spaces.Discrete(3), 1, "Box of floats"),
        (spaces.Dict(gear=spaces.Discrete(3)), 1, "Box of floats"),
        (spaces.Tuple([BOX, BOX]), 1, "FlattenObservation"),
        (spaces.Tuple([BOX, spaces.Text(5)]), 1, "FilterObservation"),
        (DICT_SPACE, {"gear": 1}, "'gear'"),
        (DICT_SPACE, {"c": 1}, r"keys \['c'\]"),
    ],
)
def test_invalid_arguments(space, std, message):
    with pytest.raises(ValueError, match=message):
        GaussianNoiseWrapper(RandomEnv(space), std)
