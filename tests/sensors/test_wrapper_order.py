"""Each wrapper outside a history either leaves it intact, or raises an error that names the wrapper."""

import json
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import BOX, CONTINUOUS, RandomEnv, make_model
from rl_zoo3.wrappers import ActionSmoothingWrapper, DelayedRewardWrapper, FrameSkip
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from sb3_latent import GaussianNoiseWrapper, SensorHistoryWrapper, pretrain_encoder
from sb3_latent.vec_env.wrapper_description import describe_wrappers
from sb3_latent.vec_env.wrapper_order import check_history_wrapper_order

rescale_action = partial(wrappers.RescaleAction, min_action=np.float32(-1), max_action=np.float32(1))


def make_history_env():
    return SensorHistoryWrapper(RandomEnv(BOX, CONTINUOUS), 3)


def clip_action(env):
    wrapper = wrappers.ClipAction(env)
    wrapper.action_space = env.action_space
    return wrapper


class ActionPenalty(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.last_observation = observation
        return observation, reward - np.abs(action).sum(), *rest

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.last_observation = result[0]
        return result


class InPlaceActionClip(gym.Wrapper):
    def step(self, action):
        np.clip(action, 0, 0.1, out=action)
        return self.env.step(action)


class AliasedActionGain(gym.Wrapper):
    def step(self, action):
        command = action
        command *= 0.5
        return self.env.step(action)


class FirstChannelMask(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        observation[0] = 0
        return observation, *rest


class InheritedChannelMask(FirstChannelMask):
    def step(self, action):
        return super().step(action)


class VecStepCounter(VecEnvWrapper):
    step_count = 0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        self.step_count += 1
        return self.venv.step_wait()


class VecActionGain(VecStepCounter):
    def step_async(self, actions):
        self.venv.step_async(0.5 * actions)


@pytest.mark.parametrize(
    "wrap_env",
    [
        Monitor,
        ActionPenalty,
        DelayedRewardWrapper,
        wrappers.NormalizeReward,
        wrappers.RecordEpisodeStatistics,
        partial(wrappers.TimeLimit, max_episode_steps=5),
        rescale_action,
        clip_action,
    ],
)
def test_allowed_wrapper_gives_the_same_history_on_either_side(wrap_env):
    histories = []
    for env in (wrap_env(make_history_env()), SensorHistoryWrapper(wrap_env(RandomEnv(BOX, CONTINUOUS)), 3)):
        check_history_wrapper_order(env)
        assert not hasattr(env.unwrapped, "steps")  # not reset
        env.reset(seed=0)
        histories.append(env.step(np.float32([0.5, 0.125]))[0])
    np.testing.assert_allclose(*histories, atol=1e-6)


@pytest.mark.parametrize(
    ("wrap_env", "target"),
    [
        (partial(wrappers.TransformAction, func=np.negative, action_space=None), "actions"),
        (partial(wrappers.TransformAction, func=lambda index: np.zeros(2), action_space=spaces.Discrete(3)), "actions"),
        (ActionSmoothingWrapper, "actions"),
        (FrameSkip, "actions"),
        (InPlaceActionClip, "actions"),
        (AliasedActionGain, "actions"),
        (partial(wrappers.TransformObservation, func=np.negative, observation_space=None), "observations"),
        (GaussianNoiseWrapper, "observations"),
        (FirstChannelMask, "observations"),
        (InheritedChannelMask, "observations"),
    ],
)
def test_error_names_the_wrapper_and_the_valid_order(wrap_env, target):
    env = wrap_env(make_history_env())
    name = type(env).__name__
    with pytest.raises(ValueError, match=rf"{name} is outside.*change {target}.*SensorHistoryWrapper\({name}\(env\)\)"):
        check_history_wrapper_order(DummyVecEnv([make_history_env, lambda: Monitor(env)]))
    check_history_wrapper_order(SensorHistoryWrapper(wrap_env(RandomEnv(BOX, CONTINUOUS))))


def test_unbounded_clip_action_and_wrapper_without_source_are_rejected():
    namespace = {"gym": gym}
    exec("class Generated(gym.Wrapper):\n def step(self, action): return self.env.step(action)", namespace)
    for wrapper_class in (wrappers.ClipAction, namespace["Generated"]):
        with pytest.raises(ValueError, match=f"{wrapper_class.__name__} is outside"):
            check_history_wrapper_order(wrapper_class(make_history_env()))


def test_vec_env_wrappers():
    env = VecStepCounter(VecCheckNan(VecMonitor(VecNormalize(DummyVecEnv([make_history_env])))))
    check_history_wrapper_order(env)
    for invalid_env, message in [
        (VecActionGain(env), "VecActionGain is outside.*as a Gymnasium wrapper"),
        (VecFrameStack(env, 2), "VecFrameStack is outside.*Remove it"),
        (wrappers.NormalizeObservation(make_history_env()), "NormalizeObservation is outside.*VecNormalize"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_history_wrapper_order(invalid_env)


def test_subprocess_wrappers_are_described_without_pickling_the_environment():
    def make_env():
        env = ActionSmoothingWrapper(rescale_action(make_history_env()))
        env.unwrapped.lock = threading.Lock()
        return env

    env_functions = [make_env, make_env, lambda: RandomEnv(BOX, CONTINUOUS)]
    env = SubprocVecEnv(env_functions, start_method="fork")
    try:
        description = describe_wrappers(env)
        with pytest.raises(ValueError, match="ActionSmoothingWrapper is outside"):
            check_history_wrapper_order(env)
        assert env.get_attr("total_steps") == [0, 0, 0]
    finally:
        env.close()
    assert json.loads(json.dumps(description)) == describe_wrappers(DummyVecEnv(env_functions))
    assert [len(chain) for chain in description["chains"]] == [3, 0]
    assert describe_wrappers(env) == {"chains": [[]], "is_complete": False}


@pytest.mark.filterwarnings("ignore:The `render_mode` attribute")
def test_vec_env_without_introspection_is_checked_by_its_spaces():
    simulator = SimpleNamespace(
        num_envs=1, observation_space=make_history_env().observation_space, action_space=CONTINUOUS
    )
    env = VecActionGain(simulator)  # an adapter is the environment itself
    assert describe_wrappers(env) == {"chains": [[]], "is_complete": False}
    check_history_wrapper_order(env)
    env.action_space = spaces.Discrete(3)
    with pytest.raises(ValueError, match=r"records 2 values per action, expected 3.*inside SensorHistoryWrapper"):
        check_history_wrapper_order(env)


@pytest.mark.parametrize("options", [{}, dict(rollout_steps=100)])
def test_learn_and_pretraining_check_the_order_before_any_step(options):
    plant = RandomEnv(action_space=CONTINUOUS)
    env = gym.wrappers.TransformAction(SensorHistoryWrapper(plant), lambda action: -action, CONTINUOUS)
    for start in (lambda: make_model(PPO, env, **options).learn(116), lambda: pretrain_encoder(env, **options)):
        with pytest.raises(ValueError, match=r"SensorHistoryWrapper\(TransformAction\(env\)\)"):
            start()
    assert plant.total_steps == 0
