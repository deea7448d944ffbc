"""The encoder stays frozen, and saved models are complete, on every algorithm."""

import pickle
import re
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from helpers import (
    ALGORITHMS,
    BOX,
    CONTINUOUS,
    RandomEnv,
    get_extractors,
    make_model,
    predict_actions,
    randomize_weights,
    run_command,
)
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_latent import LatentAugmentedExtractor, policies, pretrain_encoder
from sb3_latent.features import encoder_factory
from sb3_latent.pretraining import pretrain

CASES = [(algorithm, False) for algorithm in ALGORITHMS] + [
    (algorithm, True) for algorithm in ALGORITHMS if algorithm is not ARS
]


@pytest.fixture(scope="module")
def default_encoder():
    return pretrain_encoder(BOX)


@pytest.fixture
def forbid_pretraining(monkeypatch):
    def forbid():
        encoder_factory.clear_encoder_cache()
        monkeypatch.setattr(pretrain, "DEFAULT_RECIPE", "paper")
        monkeypatch.setattr(
            encoder_factory, "pretrain_autoencoder", lambda *args, **kwargs: pytest.fail("pretrained again")
        )

    return forbid


def assert_extractors_use_encoder(model, encoder):
    assert get_extractors(model)
    assert all(extractor.encoder == encoder for extractor in get_extractors(model))


@pytest.mark.parametrize(("algorithm", "stock_policy"), CASES)
def test_frozen_through_training_and_loading(algorithm, stock_policy, default_encoder):
    model = make_model(algorithm, stock_policy=stock_policy)
    assert_extractors_use_encoder(model, default_encoder)
    before = model.policy.parameters_to_vector()
    model.learn(40)
    assert not np.array_equal(before, model.policy.parameters_to_vector())
    assert_extractors_use_encoder(model, default_encoder)

    randomize_weights(model).save("model")
    loaded = algorithm.load("model", env=model.get_env())
    np.testing.assert_array_equal(predict_actions(loaded), predict_actions(model))
    assert_extractors_use_encoder(loaded.learn(16), default_encoder)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, RecurrentPPO, MaskablePPO, SAC, TD3, DDPG, TQC, CrossQ])
def test_frozen_shared_or_not(algorithm, shared, default_encoder):
    model = make_model(algorithm, stock_policy=True, policy_kwargs=dict(share_features_extractor=shared))
    assert_extractors_use_encoder(model.learn(20), default_encoder)


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3, TQC])
def test_frozen_with_her(algorithm):
    space = spaces.Dict({key: spaces.Box(-2, 2, (1,)) for key in ("observation", "achieved_goal", "desired_goal")})
    policy, action_space, settings = ALGORITHMS[algorithm]
    model = algorithm(policy, RandomEnv(space, action_space), replay_buffer_class=HerReplayBuffer, **settings)
    before = get_extractors(model)[0].encoder
    model.learn(40).save("model")
    assert_extractors_use_encoder(algorithm.load("model", env=model.get_env()), before)


def test_loads_in_another_process_without_the_encoder_file():
    pretrain_encoder(BOX, "paper", max_steps=20).save("encoder.pt")
    model = randomize_weights(make_model(SAC, stock_policy=True, encoder="encoder.pt"))
    model.save("elsewhere/model")
    Path("encoder.pt").unlink()
    code = "from stable_baselines3 import SAC; print(SAC.load('model').predict([.1, .2, .3], deterministic=True)[0])"
    assert run_command(sys.executable, "-c", code, cwd="elsewhere").strip() == str(
        predict_actions(model, [0.1, 0.2, 0.3])
    )


@pytest.mark.parametrize("algorithm", [DQN, PPO, TD3, ARS])
def test_load_does_not_pretrain_or_depend_on_the_default(algorithm, forbid_pretraining):
    model = randomize_weights(make_model(algorithm))
    model.save("model")
    forbid_pretraining()
    np.testing.assert_array_equal(predict_actions(algorithm.load("model")), predict_actions(model))


@pytest.mark.parametrize("mode", [th.no_grad, th.inference_mode])
def test_pretrains_without_gradients_enabled(mode, default_encoder):
    encoder_factory.clear_encoder_cache()
    with mode():
        assert LatentAugmentedExtractor(BOX).encoder == default_encoder


@pytest.mark.parametrize("algorithm", [DQN, PPO, SAC, ARS])
@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: VecFrameStack(env, 2)])
@pytest.mark.parametrize("chosen", [False, True])
def test_bare_policy_saves_and_loads(algorithm, wrap, chosen, forbid_pretraining):
    pretrain_encoder(BOX, max_steps=1).save("encoder.pt")
    env = wrap(DummyVecEnv([lambda: RandomEnv(BOX, ALGORITHMS[algorithm][1])]))
    model = make_model(algorithm, env, algorithm is not ARS, encoder="encoder.pt" if chosen else None)
    randomize_weights(model.learn(16)).policy.save("policy.pt")
    Path("encoder.pt").unlink()
    forbid_pretraining()
    observations = np.random.default_rng(0).normal(size=(50, *env.observation_space.shape))
    np.testing.assert_array_equal(
        *(predict_actions(candidate, observations) for candidate in (model, model.policy.load("policy.pt")))
    )


def test_a_copy_of_a_model_learns_independently():
    model = make_model(DQN)
    copy = deepcopy(model).learn(16)
    assert (model.num_timesteps, model._last_obs, copy.num_timesteps) == (0, None, 16)


@pytest.mark.filterwarnings("ignore:`n_steps")
def test_load_keeps_the_saved_n_steps_despite_an_override():
    DQN("MlpPolicy", RandomEnv(), n_steps=5, buffer_size=9).save("model")
    assert [DQN.load("model", **changes).replay_buffer.n_steps for changes in ({}, dict(n_steps=2))] == [5, 5]
    assert DQN.load("model", n_steps=2, replay_buffer_class=None).replay_buffer.n_steps == 2


def test_load_accepts_equal_policy_kwargs():
    for options in (lambda: dict(encoder=pretrain_encoder(BOX, max_steps=5)), lambda: dict(limits=[[-1] * 3, 1])):
        model = make_model(DQN, **options())
        model.save("model")
        loaded = DQN.load("model", policy_kwargs=dict(features_extractor_kwargs=options()))
        assert_extractors_use_encoder(loaded, get_extractors(model)[0].encoder)


def test_pretraining_does_not_shift_the_initial_weights():
    encoder_factory.clear_encoder_cache()
    first, second = (make_model(PPO).policy.parameters_to_vector() for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C, SAC, TD3, CrossQ])
def test_policy_class_learns_as_the_stock_policy_does(algorithm):
    latent, stock = (make_model(algorithm, stock_policy=stock_policy).learn(32) for stock_policy in (False, True))
    assert latent.policy.optimizer_kwargs == stock.policy.optimizer_kwargs
    np.testing.assert_allclose(predict_actions(latent), predict_actions(stock), atol=2e-3)
    assert np.median(abs(latent.policy.parameters_to_vector() - stock.policy.parameters_to_vector())) < 1e-6


def test_adam_is_fused_unless_the_user_chose():
    assert make_model(SAC).critic.optimizer.param_groups[0]["fused"]
    chosen = make_model(DQN, policy_kwargs=dict(optimizer_kwargs=dict(foreach=True)))
    assert not chosen.policy.optimizer.param_groups[0]["fused"]


@pytest.mark.parametrize("policy", [policies.LatentARSPolicy, policies.LatentARSLinearPolicy])
def test_ars_policy_saves_alone(policy):
    kwargs = dict(features_extractor_kwargs=dict(latent_dim=6), squash_output=False)
    model = ARS(policy, RandomEnv(BOX, CONTINUOUS), policy_kwargs=kwargs, zero_policy=False)
    model.policy.save("policy.pt")
    loaded = policy.load("policy.pt")
    assert loaded.features_dim == 9
    np.testing.assert_array_equal(predict_actions(loaded), predict_actions(model))


def test_a_batch_modified_in_place_during_train_is_encoded_again():
    class AugmentingDQN(DQN):
        def train(self, gradient_steps, batch_size):
            batch = self.replay_buffer.sample(8).observations
            with th.no_grad():
                self.q_net(batch)
                results.append(th.equal(self.q_net(batch.mul_(2)), self.q_net(batch.clone())))

    results = []
    model = AugmentingDQN(policies.LatentDQNPolicy, RandomEnv(), learning_starts=8, buffer_size=99).learn(16)
    assert results == [True, True]
    assert "train" not in vars(model)


@pytest.mark.parametrize("recipe", ["smooth", "gentle"])
def test_a_pickled_extractor_names_no_internal_module(recipe):
    env = VecNormalize(DummyVecEnv([RandomEnv]))
    extractor = get_extractors(make_model(DQN, env, encoder=recipe).learn(16))[0]
    contents, states = pickle.dumps(extractor), th.randn(4, 3)
    assert set(re.findall(rb"sb3_latent\.[a-z_.]+", contents)) == {b"sb3_latent.extractor"}
    assert th.equal(pickle.loads(contents)(states), extractor(states))
