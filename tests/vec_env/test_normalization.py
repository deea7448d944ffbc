"""An encoder that was trained in physical units stays right under VecNormalize."""

from copy import deepcopy
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from helpers import (
    ALGORITHMS,
    RandomEnv,
    get_extractors,
    make_model,
    predict_actions,
    randomize_weights,
    run_onnx_policy,
)
from nested import NESTED_SPACE, PLANT, Nesting
from sb3_contrib import ARS
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import export_onnx, pretrain_encoder

STATES = np.random.default_rng(0).uniform(PLANT.low, PLANT.high, (200, 3)).astype(np.float32)


def make_normalized_env(algorithm, space=PLANT, **kwargs):
    return VecNormalize(DummyVecEnv([lambda: RandomEnv(space, ALGORITHMS[algorithm][1])]), **kwargs)


def assert_reads_physical_units(model, observations, encoder, states):
    for extractor in get_extractors(model):
        th.testing.assert_close(extractor(observations)[:, states.shape[1] :], encoder(states), atol=2e-3, rtol=0)


@pytest.mark.parametrize("algorithm", [DQN, PPO, SAC, ARS])
def test_latent_follows_the_running_statistics(algorithm):
    encoder, env = pretrain_encoder(STATES, max_steps=20), make_normalized_env(algorithm)
    model = make_model(algorithm, env, encoder=encoder)
    for _ in range(2):
        model.learn(32)
        assert_reads_physical_units(model, th.tensor(env.normalize_obs(STATES)), encoder, STATES)

    env.step(np.array([env.action_space.sample()]))  # the statistics move after the last forward pass
    randomize_weights(model).save("model")
    observations = env.normalize_obs(STATES)
    loaded = algorithm.load("model")
    assert_reads_physical_units(loaded, th.tensor(observations), encoder, STATES)
    np.testing.assert_array_equal(predict_actions(loaded, observations), predict_actions(model, observations))

    other = make_normalized_env(algorithm)
    loaded.set_env(other)
    assert_reads_physical_units(loaded.learn(32), th.tensor(other.normalize_obs(STATES)), encoder, STATES)


def test_frame_stack_around_normalization():
    stacked = np.hstack([STATES, STATES[::-1]])
    encoder, env = pretrain_encoder(stacked, max_steps=20), make_normalized_env(PPO)
    model = make_model(PPO, VecFrameStack(env, 2), encoder=encoder).learn(32)
    observations = np.hstack([env.normalize_obs(STATES), env.normalize_obs(STATES[::-1])])
    assert_reads_physical_units(model, th.tensor(observations), encoder, stacked)


def test_only_some_dict_keys_normalized():
    states = np.hstack([STATES, STATES])
    encoder = pretrain_encoder(states, max_steps=20)
    env = make_normalized_env(PPO, spaces.Dict(a=PLANT, b=PLANT), norm_obs_keys=["b"])
    model = make_model(PPO, env, encoder=encoder).learn(32)
    observations = {key: th.tensor(values) for key, values in env.normalize_obs({"a": STATES, "b": STATES}).items()}
    assert_reads_physical_units(model, observations, encoder, states)


def test_reward_normalization_alone_changes_nothing():
    encoder = pretrain_encoder(STATES, max_steps=20)
    model = make_model(PPO, make_normalized_env(PPO, norm_obs=False), encoder=encoder).learn(32)
    assert_reads_physical_units(model, th.tensor(STATES), encoder, STATES)


def test_asynchronous_ars_is_refused():
    model = make_model(ARS, make_normalized_env(ARS), encoder=pretrain_encoder(STATES, max_steps=1))
    with pytest.raises(ValueError, match="asynchronous"):
        AsyncEval([lambda: None], model.policy)


def test_rollouts_are_recorded_in_physical_units():
    encoder = pretrain_encoder(make_normalized_env(PPO), rollout_steps=200, max_steps=20)
    assert encoder(STATES).std(dim=0).min() > 0.01


@pytest.mark.parametrize("algorithm", [DQN, PPO, ARS])
def test_default_reads_normalized_values(algorithm):
    model = randomize_weights(make_model(algorithm, make_normalized_env(algorithm)).learn(32))
    standard = pretrain_encoder(spaces.Box(-np.inf, np.inf, (3,)))
    observations = th.randn(20, 3, generator=th.Generator().manual_seed(0))
    model.save("model")
    for candidate in (model, algorithm.load("model")):  # loaded without its environment
        th.testing.assert_close(get_extractors(candidate)[0](observations)[:, 3:], standard(observations))


@pytest.mark.parametrize("options", [dict(encoder="gentle"), dict(noise_std=0.001)])
def test_a_named_recipe_reads_physical_units_under_normalization(options):
    env = make_normalized_env(PPO)
    model = make_model(PPO, env, **options).learn(32)
    encoder = get_extractors(model)[0].encoder
    assert encoder.fitted_range == pretrain_encoder(PLANT, max_steps=0).fitted_range
    assert_reads_physical_units(model, th.tensor(env.normalize_obs(STATES)), encoder, STATES)


def test_reward_normalization_alone_keeps_the_full_default():
    model = make_model(PPO, make_normalized_env(PPO, norm_obs=False))
    assert get_extractors(model)[0].encoder == pretrain_encoder(PLANT)


@pytest.fixture(scope="module")
def encoder():
    return pretrain_encoder(STATES, max_steps=20)


def assert_latent_matches_encoder(model, env, encoder):
    assert_reads_physical_units(model, th.tensor(env.normalize_obs(STATES)), encoder, STATES)


def copy_plant_subspace(space):
    return deepcopy(space["plant"])


def make_nested_model(env, **kwargs):
    policy_kwargs = dict(features_extractor_class=Nesting, features_extractor_kwargs=kwargs)
    return PPO("MultiInputPolicy", env, policy_kwargs=policy_kwargs, n_steps=16, batch_size=16)


@pytest.mark.parametrize("pick", [itemgetter("plant"), copy_plant_subspace])
def test_inside_a_users_own_extractor(pick, encoder):
    encoder.save("encoder.pt")
    env = make_normalized_env(PPO, NESTED_SPACE)
    model = make_nested_model(env, pick=pick, encoder="encoder.pt").learn(32)
    model.save("model")
    model.policy.save("policy")
    Path("encoder.pt").unlink()
    observations = th.tensor(env.normalize_obs(dict(plant=STATES, other=STATES[:, :2]))["plant"])
    for candidate in (model, PPO.load("model"), type(model.policy).load("policy")):
        assert_reads_physical_units(candidate, observations, encoder, STATES)


def test_a_key_that_matches_two_subspaces_is_refused(encoder):
    ambiguous_space = spaces.Dict(plant=PLANT, other=PLANT)
    with pytest.raises(ValueError, match=r"cannot be known\. Give it a Dict"):
        make_nested_model(make_normalized_env(PPO, ambiguous_space), encoder=encoder)
    assert get_extractors(make_nested_model(make_normalized_env(PPO, ambiguous_space, norm_obs=False), encoder=encoder))


class RebuildingPPO(PPO):
    def rebuild(self):
        space = deepcopy(self.observation_space)
        self.policy = self.policy_class(space, self.action_space, self.lr_schedule, **self.policy_kwargs)


def test_a_rebuilt_or_replaced_policy_follows(encoder):
    env, (policy, _, settings) = make_normalized_env(PPO), ALGORITHMS[PPO]
    model = RebuildingPPO(policy, env, policy_kwargs=dict(features_extractor_kwargs=dict(encoder=encoder)), **settings)
    model.learn(32).rebuild()
    assert_latent_matches_encoder(model, env, encoder)
    model.policy = deepcopy(model.policy)
    assert_latent_matches_encoder(model.learn(32), env, encoder)


def test_gymnasiums_normalizer(encoder):
    env = NormalizeObservation(RandomEnv(PLANT, ALGORITHMS[PPO][1]))
    model = randomize_weights(make_model(PPO, env, encoder=encoder).learn(32))
    env.update_running_mean = False
    observations = np.stack([env.observation(state) for state in STATES])
    assert_reads_physical_units(model, th.tensor(observations), encoder, STATES)
    export_onnx(model, "policy.onnx")
    np.testing.assert_allclose(run_onnx_policy(observation=STATES), predict_actions(model, observations), atol=2e-3)


def test_normalizers_whose_statistics_are_lost_are_refused(encoder):
    def make_env():
        return NormalizeObservation(RandomEnv(PLANT))

    with pytest.raises(ValueError, match=r"each copy.*VecNormalize in its place"):
        make_model(PPO, DummyVecEnv([make_env, make_env]), encoder=encoder)
    for env in (make_env(), VecNormalize(make_normalized_env(DQN), norm_obs=False)):
        with pytest.raises(ValueError, match=r"replay buffer.*one VecNormalize"):
            make_model(DQN, env, encoder=encoder).learn(1)
    assert make_model(PPO, DummyVecEnv([make_env, make_env])).learn(16).num_timesteps  # the default needs no units


@pytest.mark.parametrize("rewards_only", [False, True])
def test_two_normalizers(rewards_only, encoder):
    inner = make_normalized_env(PPO)
    outer = VecNormalize(inner, norm_obs=not rewards_only)
    model = randomize_weights(make_model(PPO, outer, encoder=encoder).learn(32))
    observations = outer.normalize_obs(inner.normalize_obs(STATES))
    assert_reads_physical_units(model, th.tensor(observations), encoder, STATES)
    model.save("model")
    export_onnx("model.zip", "policy.onnx")
    np.testing.assert_allclose(run_onnx_policy(observation=STATES), predict_actions(model, observations), atol=2e-3)


@pytest.fixture
def saved_model(encoder):
    env = make_normalized_env(PPO)
    model = randomize_weights(make_model(PPO, env, encoder=encoder).learn(32))
    model.save("model")
    return model, env


def test_continued_on_a_raw_environment(saved_model, encoder):
    model = PPO.load("model", RandomEnv(PLANT, ALGORITHMS[PPO][1])).learn(16)
    assert_reads_physical_units(model, th.tensor(STATES), encoder, STATES)


def test_loaded_statistics_apply_until_the_new_environment_is_used(saved_model, encoder):
    model, env = saved_model
    other = make_model(PPO, make_normalized_env(PPO), encoder=pretrain_encoder(PLANT, max_steps=1)).learn(16)
    other.set_parameters("model")
    for candidate in (PPO.load("model", make_normalized_env(PPO)), other):
        np.testing.assert_array_equal(
            *(predict_actions(policy, env.normalize_obs(STATES)) for policy in (candidate, model))
        )
        assert_latent_matches_encoder(candidate.learn(32), candidate.env, encoder)


def test_set_parameters_restores_the_encoder_and_its_units(saved_model, encoder):
    model = make_model(PPO, RandomEnv(PLANT, ALGORITHMS[PPO][1]))
    model.set_parameters("model")
    model.save("again")
    for candidate in (model, PPO.load("again")):
        assert get_extractors(candidate)[0].encoder == encoder
        assert_latent_matches_encoder(candidate, saved_model[1], encoder)
    with pytest.raises(ValueError, match=r"30 latents.*3 to 9"):
        make_model(PPO, model.env, latent_dim=9).set_parameters("model")


def test_a_copy_is_a_snapshot(saved_model, encoder):
    model, env = saved_model
    predict_actions(model)
    before, snapshot = deepcopy(env), deepcopy(model.policy.features_extractor)
    model.learn(32)
    assert_latent_matches_encoder(snapshot, before, encoder)


def test_statistics_edited_in_place(saved_model, encoder):
    model, env = saved_model
    assert_latent_matches_encoder(model, env, encoder)
    env.obs_rms.mean[0] += 3
    assert_latent_matches_encoder(model, env, encoder)
    env.obs_rms.var *= 2
    assert_latent_matches_encoder(model, env, encoder)


def test_state_dict_changes_nothing(saved_model):
    model, env = saved_model
    env.step(np.zeros((1, 2)))
    before = deepcopy(model.sb3_latent), dict(vars(get_extractors(model)[0].tracker)), set(vars(model))
    assert all(isinstance(value, th.Tensor) for value in model.policy.state_dict().values())
    assert before == (model.sb3_latent, vars(get_extractors(model)[0].tracker), set(vars(model)))


def test_ars_acts_on_the_latest_statistics(encoder):
    env, errors = make_normalized_env(ARS), []
    model = make_model(ARS, env, encoder=encoder)

    def record_error(module, inputs, features):
        errors.append((features[:, 3:] - encoder(env.get_original_obs())).abs().max())

    get_extractors(model)[0].register_forward_hook(record_error)
    model.learn(32)
    assert len(errors) >= 32
    assert max(errors) < 5e-3


@pytest.mark.parametrize("policy", [None, lambda observation: np.zeros(2)])
def test_rollouts_do_not_modify_a_live_environment(saved_model, policy):
    env = saved_model[1]
    before, generator = deepcopy(env), env.envs[0].np_random
    fitted = pretrain_encoder(env, rollout_steps=200, policy=policy, max_steps=0).fitted_range
    np.testing.assert_allclose(
        np.transpose(fitted), [PLANT.low, PLANT.high], rtol=0, atol=0.05 * (PLANT.high - PLANT.low).max()
    )
    assert 290 <= fitted[0][0] < 291
    assert env.envs[0].np_random is generator
    assert (env.training, env.clip_obs, env.ret_rms.count) == (True, 10, before.ret_rms.count)
    np.testing.assert_array_equal(env.normalize_obs(STATES), before.normalize_obs(STATES))
