"""``rollout_steps`` as an extractor's argument."""

import os

import gymnasium as gym
import numpy as np
import plants  # noqa: F401
import pytest
import torch as th
from gymnasium import spaces
from helpers import (
    ALGORITHMS,
    BOX,
    FaultyEnv,
    RandomEnv,
    get_extractors,
    make_model,
    make_ranged_env,
    predict_actions,
    randomize_weights,
    run_onnx_policy,
)
from rl_zoo3.callbacks import ParallelTrainCallback
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import SensorHistoryWrapper, export_onnx


def make_history_env(algorithm, space=BOX):
    return SensorHistoryWrapper(RandomEnv(space, ALGORITHMS[algorithm][1]), 6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_steps_are_taken_once_and_counted_and_the_observer_stays_frozen(algorithm):
    env = make_history_env(algorithm)
    model = make_model(algorithm, env, rollout_steps=100)
    before = model.policy.parameters_to_vector()
    assert env.unwrapped.total_steps == 0
    model.learn(116)
    assert 116 <= env.unwrapped.total_steps == model.num_timesteps < 150
    assert not np.array_equal(before, model.policy.parameters_to_vector())
    observer = get_extractors(model)[0].encoder
    assert (observer.network, observer.env_steps) == ("observer", 100)

    randomize_weights(model).save("model")
    loaded = algorithm.load("model", env := make_history_env(algorithm))
    histories = np.random.default_rng(0).normal(size=(20, *env.observation_space.shape))
    np.testing.assert_array_equal(predict_actions(loaded, histories), predict_actions(model, histories))
    loaded.learn(16)
    assert env.unwrapped.total_steps == loaded.num_timesteps < 50
    assert all(extractor.encoder == observer for extractor in get_extractors(model) + get_extractors(loaded))


def test_the_replay_buffer_gets_them_in_place_of_warm_up():
    env = DummyVecEnv([lambda: make_history_env(SAC)] * 2)
    model = make_model(SAC, env, rollout_steps=100)
    model.learning_starts = 100
    buffer = model.learn(108).replay_buffer
    assert (buffer.size(), model._n_updates, len(model.ep_info_buffer or ())) == (54, 1, 0)
    is_continued = ~buffer.dones[:53].astype(bool)
    np.testing.assert_array_equal(buffer.observations[1:54][is_continued], buffer.next_observations[:53][is_continued])
    np.testing.assert_allclose(buffer.next_observations[:54, :, -3:-1], buffer.actions[:54], atol=1e-6)


def test_without_rollout_steps_nothing_is_fitted_and_the_newest_rows_are_shown():
    model = make_model(DQN, env := make_history_env(DQN))
    before = get_extractors(model)[0].encoder
    model.learn(40)
    assert (get_extractors(model)[0].encoder, before.network, env.unwrapped.total_steps) == (before, "observer", 40)
    history = th.tensor(model._last_obs)
    assert th.equal(get_extractors(model)[0](history), th.cat([history[:, -4 * 7 :], before(history)], dim=1))


def test_rollouts_respect_action_masks():
    class MaskedEnv(RandomEnv):
        def action_masks(self):
            return np.arange(3) != self.steps % 3

        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    assert make_model(MaskablePPO, SensorHistoryWrapper(MaskedEnv()), rollout_steps=100).learn(100).num_timesteps == 100


def test_her_and_dicts():
    space = spaces.Dict({key: spaces.Box(-2, 2, (1,)) for key in ("observation", "achieved_goal", "desired_goal")})
    policy, _, settings = ALGORITHMS[DQN]
    options = dict(
        replay_buffer_class=HerReplayBuffer, policy_kwargs=dict(features_extractor_kwargs=dict(rollout_steps=100))
    )
    model = DQN(policy, make_history_env(DQN, space), **options, **settings).learn(116)
    observations = {key: th.tensor(value) for key, value in model._last_obs.items()}
    features = get_extractors(model)[0](observations)
    assert th.equal(features[:, 4 * 6 :][:, :3], th.cat([observations[key] for key in sorted(space)], dim=1))


def test_the_observer_is_the_same_under_a_normalizer_and_exports():
    models = [
        make_model(
            PPO, wrap(DummyVecEnv([lambda: SensorHistoryWrapper(gym.make("Pendulum-v1"))])), rollout_steps=200
        ).learn(1)
        for wrap in (lambda env: env, VecNormalize)
    ]
    raw, env = models[0]._last_obs, models[1].env
    unnormalized, normalized = (
        get_extractors(models[0])[0](th.tensor(raw)),
        get_extractors(models[1])[0](th.tensor(env.normalize_obs(raw))),
    )
    th.testing.assert_close(unnormalized[:, 20:], normalized[:, 20:], atol=0.05, rtol=0)
    export_onnx(randomize_weights(models[1]), "policy.onnx", stateful=False)
    np.testing.assert_allclose(
        run_onnx_policy(observation=raw), predict_actions(models[1], env.normalize_obs(raw)), atol=1e-3
    )


def test_other_recipes_take_rollouts_too():
    env = VecFrameStack(DummyVecEnv([lambda: gym.make("Tank-v0")]), 2)
    encoder = get_extractors(make_model(DQN, env, rollout_steps=80).learn(88))[0].encoder
    assert (encoder.network, encoder.env_steps, encoder.input_dim) == ("smooth", 80, 8)
    assert 335 < encoder.fitted_range[0][0] < encoder.fitted_range[0][1] < 365


@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_a_nan_reading_stops_at_once_and_a_retry_takes_only_the_remaining_steps(reset_num_timesteps):
    env = FaultyEnv(nan_step=10)
    model = make_model(DQN, SensorHistoryWrapper(env, 6), rollout_steps=100)
    with pytest.raises(ValueError, match=r"readings must be finite.*after 10 rollout steps.*learn\(\) again"):
        model.learn(200)
    assert env.total_steps == 10
    model.learn(90, reset_num_timesteps=reset_num_timesteps)
    assert env.total_steps == get_extractors(model)[0].encoder.env_steps == 100
    assert np.isfinite(model.learn(32).policy.parameters_to_vector()).all()


def test_the_stored_action_is_the_one_before_step_modified_it():
    env = FaultyEnv(action_space=ALGORITHMS[SAC][1])
    model = make_model(SAC, SensorHistoryWrapper(env, 6), rollout_steps=100).learn(100)
    np.testing.assert_allclose(
        model.policy.unscale_action(model.replay_buffer.actions[:100, 0]), env.actions, atol=1e-6
    )


def test_schedules_and_periodic_callbacks_count_the_steps():
    model = make_model(PPO, make_history_env(PPO), rollout_steps=100)
    learning_rates = []
    model.lr_schedule = lambda progress: learning_rates.append(1e-3 * progress) or learning_rates[-1]
    model.learn(160, [CheckpointCallback(75, "checkpoints")])
    assert model.num_timesteps == 164
    assert learning_rates[0] == pytest.approx(1e-3 * 48 / 164) and min(learning_rates) == 0
    assert os.listdir("checkpoints") == ["rl_model_150_steps.zip"]

    model, exploration_rates = make_model(DQN, make_history_env(DQN), rollout_steps=100), []
    model.learn(10_000, lambda *_: exploration_rates.append(model.exploration_rate))  # None stops the training
    assert exploration_rates == [pytest.approx(1 - 0.95 * 100 / 1000)]


@pytest.mark.parametrize("options", [{}, dict(rollout_steps=100)])
def test_zoo_parallel_training_keeps_the_observer_and_the_scaling(options):
    env = SensorHistoryWrapper(make_ranged_env(SAC, [(345, 355)]), 6)
    model = make_model(SAC, env, **options).learn(120, ParallelTrainCallback(gradient_steps=1))
    model.save("model")  # the callback saves its own copy
    for candidate in (model, SAC.load("model")):
        spec = candidate.actor.features_extractor.spec
        assert (spec.encoder.env_steps, spec.rollout_steps) == (options.get("rollout_steps", 0), 0)
        assert 345 < spec.scaling.center[0] < 355
