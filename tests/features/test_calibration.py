"""The scaling is fixed before the first update, in any training loop, and no rollout keeps stale values."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from helpers import (
    ALGORITHMS,
    compute_features,
    get_extractors,
    make_model,
    make_ranged_env,
    predict_actions,
    randomize_weights,
    run_onnx_policy,
    run_without_updates,
)
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure

from sb3_latent import LatentAugmentedExtractor, export_onnx

RANGES = [(345, 355), (99e3, 104e3), (-2, 2)]
STATES = np.random.default_rng(0).uniform(*np.transpose(RANGES), (200, 3)).astype(np.float32)


def make_plant_model(algorithm, **kwargs):
    return make_model(algorithm, make_ranged_env(algorithm, RANGES), **kwargs)


def assert_is_scaled(features):
    assert np.abs(features).max() < 8
    assert features[:, :2].std(axis=0).min() > 0.05


class FeatureRecorder(BaseCallback):
    """Records the number of updates and the features in each step."""

    def _on_training_start(self):
        self.records = []

    def _on_step(self):
        first, *others = (compute_features(extractor, STATES) for extractor in get_extractors(self.model))
        assert all(np.array_equal(first, other) for other in others)
        self.records.append((self.model._n_updates, first))
        return True


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_features_are_constant_from_the_first_update_on(algorithm):
    model = make_plant_model(algorithm).learn(80, recorder := FeatureRecorder())
    assert model.env.get_attr("total_steps") == [model.num_timesteps]
    features = compute_features(model, STATES)
    assert_is_scaled(features)
    trained_features = [recorded for update_count, recorded in recorder.records if update_count]
    assert trained_features and all(np.array_equal(recorded, features) for recorded in trained_features)

    model.save("model")
    loaded = algorithm.load("model", make_ranged_env(algorithm, [(0, 1)] * 3)).learn(32)
    np.testing.assert_array_equal(compute_features(loaded, STATES), features)


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, MaskablePPO, RecurrentPPO])
def test_first_rollout_equals_one_collected_with_the_final_scaling(algorithm):
    class RolloutRecorder(FeatureRecorder):
        def _on_rollout_end(self):
            self.buffer, self.parameters = (
                copy.deepcopy(self.model.rollout_buffer),
                copy.deepcopy(self.model.get_parameters()),
            )

    def collect_rollout(parameters=None):
        model = randomize_weights(make_plant_model(algorithm))
        model.n_steps = model.rollout_buffer.buffer_size = 12  # includes a time limit
        if parameters:
            model.set_parameters(parameters)
        model.set_random_seed(0)
        model.train = lambda: None
        model.learn(12, recorder := RolloutRecorder())
        return model, recorder

    model, first = collect_rollout()
    _, second = collect_rollout(first.parameters)  # RandomEnv's observations do not depend on the actions
    assert all(np.array_equal(features, first.records[0][1]) for _, features in first.records)
    assert not np.array_equal(first.records[0][1], second.records[0][1])
    for name in ("values", "rewards", "returns", "advantages", "hidden_states_pi", "cell_states_vf"):
        np.testing.assert_allclose(getattr(first.buffer, name, 0), getattr(second.buffer, name, 0), atol=1e-4)
    if algorithm is not RecurrentPPO:
        batch = next(first.buffer.get())
        actions = (
            batch.actions.long().flatten() if isinstance(model.action_space, gym.spaces.Discrete) else batch.actions
        )
        th.testing.assert_close(model.policy.evaluate_actions(batch.observations, actions)[1], batch.old_log_prob)


def clone_behavior(policy, step_count):
    optimizer = th.optim.Adam(policy.parameters(), 1e-2)
    for _ in range(step_count):
        optimizer.zero_grad()
        policy.evaluate_actions(th.tensor(STATES), th.ones(len(STATES), 2))[1].mean().neg().backward()
        optimizer.step()


@pytest.mark.parametrize("step_count", [1, 3])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_learn_after_cloning_keeps_the_policy(step_count, is_reloaded):
    model = make_model(PPO, make_ranged_env(PPO, [(0, 1000)] * 3))
    clone_behavior(model.policy, step_count)
    features, actions = compute_features(model, STATES), predict_actions(model, STATES)
    assert_is_scaled(features)
    if is_reloaded:
        model.save("model")
        model = PPO.load("model", model.env)
    model.lr_schedule = lambda _: 0.0
    np.testing.assert_array_equal(predict_actions(model.learn(32), STATES), actions)
    np.testing.assert_array_equal(compute_features(model, STATES), features)


def test_rollout_steps_after_cloning_are_refused_before_any_step():
    model = make_plant_model(PPO, rollout_steps=100)
    clone_behavior(model.policy, 1)
    with pytest.raises(ValueError, match=r"trained before its rollout_steps.*pretrain_encoder"):
        model.learn(200)
    assert model.env.get_attr("total_steps") == [0]


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3])
def test_train_on_a_loaded_buffer_is_scaled_from_the_first_forward_pass(algorithm):
    run_without_updates(make_plant_model(algorithm), 100).save_replay_buffer("buffer")
    model, magnitudes = make_plant_model(algorithm), []
    model.load_replay_buffer("buffer")
    model.set_logger(configure(None, []))
    for extractor in get_extractors(model):
        extractor.register_forward_hook(lambda module, inputs, features: magnitudes.append(features.abs().max()))
    model.train(3, 8)
    assert max(magnitudes) < 8
    assert_is_scaled(compute_features(model, STATES))


def test_a_bare_policy_and_a_bare_extractor_are_scaled_by_their_first_batch():
    env = make_ranged_env(PPO, RANGES)
    policy = ALGORITHMS[PPO][0](env.observation_space, env.action_space, lambda _: 1e-3, share_features_extractor=False)
    for candidate in (copy.deepcopy(policy), policy):
        clone_behavior(candidate, 2)
        assert_is_scaled(compute_features(candidate, STATES))
    extractor = LatentAugmentedExtractor(env.observation_space)
    features = extractor(th.tensor(STATES))
    assert_is_scaled(features.numpy())
    extractor(th.zeros(9, 3))
    assert th.equal(extractor(th.tensor(STATES)), features)


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_a_forward_pass_without_an_update_does_not_fix_the_scaling(algorithm):
    inspected = make_plant_model(algorithm)
    get_extractors(inspected)[0](th.full((4, 3), 1e3))
    features = compute_features(inspected.learn(32), STATES)
    np.testing.assert_array_equal(features, compute_features(make_plant_model(algorithm).learn(32), STATES))


def test_scaling_is_exported_and_saved_with_a_bare_policy():
    make_plant_model(PPO).save("untrained")
    model = randomize_weights(PPO.load("untrained", make_ranged_env(PPO, RANGES)).learn(16))
    states = np.vstack([STATES, [[9999, 0, 50]]], dtype=np.float32)
    assert_is_scaled(compute_features(model, STATES))
    model.policy.save("policy")
    export_onnx(model, "policy.onnx", external_wrappers=["TransformObservation"])  # it only removes the bounds
    expected = predict_actions(model, states)
    np.testing.assert_allclose(run_onnx_policy(observation=states), expected, atol=1e-4)
    np.testing.assert_array_equal(predict_actions(model.policy.load("policy"), states), expected)


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_calibrated_parameters_can_be_loaded_during_learn(algorithm):
    trained = make_plant_model(algorithm).learn(100)

    class ParameterLoader(BaseCallback):
        def _on_step(self):
            self.model.set_parameters(trained.get_parameters())
            return True

    model = make_plant_model(algorithm).learn(16, ParameterLoader())
    assert get_extractors(model)[0].spec == get_extractors(trained)[0].spec


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_a_compiled_policy_is_calibrated(algorithm):
    model = make_plant_model(algorithm)
    model.policy = th.compile(model.policy, backend="eager")
    assert_is_scaled(compute_features(model.learn(32), STATES))
