from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import RandomEnv, get_extractors
from linear_plant import LinearPlant, get_task, make_env, measure_controller_error, measure_error, record_log
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_latent import LatentAugmentedExtractor, SensorHistoryWrapper, pretrain_encoder, pretrain_policy
from sb3_latent.surrogate import pretrain
from sb3_latent.surrogate.algorithms import ALGORITHMS
from sb3_latent.surrogate.evaluation import Performance
from sb3_latent.surrogate.model_builder import build_model, create_feature_function
from sb3_latent.surrogate.policy_trainer import train_policy
from sb3_latent.surrogate.report import FITTED_CONTROLLER, POLICY, RECORDED, find_rejection_reason
from sb3_latent.surrogate.responses import Responses


def measure_model_error(model, is_discrete=False, **kwargs):
    return measure_error(lambda history: model.predict(history, deterministic=True)[0], make_env(is_discrete), **kwargs)


def test_policy_beats_the_controller_without_a_plant_step(capsys):
    env = make_env()
    result = pretrain_policy(env, transitions=record_log(), surrogate_steps=300_000, output_directory="out")
    assert env.unwrapped.call_count == 0 and "Training in the surrogate" in capsys.readouterr().err
    assert result.report.is_recommended and result.transitions is record_log()
    assert result.surrogate.observation_space == env.observation_space
    assert isinstance(get_extractors(result.model)[0], LatentAugmentedExtractor)
    error = measure_model_error(result.model)
    assert error < 0.95 * measure_controller_error()
    assert measure_model_error(result.model, load=5, first_step=40) < 1.1  # in open loop, the offset is 3.3

    text = Path("out/report.md").read_text()
    assert "**Recommended" in text and "These are predictions" in text and "Travel of power per step" in text
    assert all(Image.open(f"out/{name}.png").width > 100 for name in ("responses", "predictions"))
    predicted_errors = {name: value.errors.mean() for name, value in result.report.performances.items()}
    assert predicted_errors[POLICY] < predicted_errors[FITTED_CONTROLLER] < predicted_errors[RECORDED]

    model = PPO.load("out/model.zip", env=env)
    assert measure_model_error(model) == error
    assert measure_model_error(model.learn(1_024)) < 1.2 * error
    assert model.rollout_buffer.values.mean() == pytest.approx(0.8 / (1 - model.gamma), rel=0.25)


@pytest.mark.parametrize(
    ("algo", "is_discrete", "step_count"),
    [
        ("ppo", True, 60_000),
        ("dqn", True, 40_000),
        ("sac", False, 27_000),
        ("tqc", False, 3_300),
        ("qrdqn", True, 3_300),
    ],
)
def test_algorithms(algo, is_discrete, step_count):
    env, task = make_env(is_discrete), get_task(is_discrete)
    encoder = pretrain_encoder(env, transitions=record_log(is_discrete))
    compute_features = create_feature_function(env.observation_space, encoder, task.dataset)
    trainer = train_policy(task, ALGORITHMS[algo], compute_features, step_count, seed=0, progress_bar=False)
    model = build_model(env, encoder, trainer, seed=0)
    observations = task.get_logged_observations(np.arange(200))
    np.testing.assert_allclose(
        model.predict(observations, deterministic=True)[0], trainer.predict(observations), atol=1e-3
    )
    if step_count > 10_000:
        assert measure_model_error(model, is_discrete) < measure_controller_error(is_discrete)
    model.learn(256).save("model.zip")
    loaded = type(model).load("model.zip")
    np.testing.assert_array_equal(*(agent.predict(observations, deterministic=True)[0] for agent in (model, loaded)))


def test_plant_without_a_history_is_deterministic_and_warns_if_untrained(shorten_model_fits):
    def compute_reward(readings, actions, next_readings):
        return -np.abs(next_readings[:, 0] - next_readings[:, 2]) - 1e3 * (next_readings[:, 0] < 0)

    actions = []
    for _ in range(2):
        with pytest.warns(pretrain.NotRecommendedWarning, match="not better than the logged controller"):
            result = pretrain_policy(
                LinearPlant(), transitions=record_log(episode_count=5), reward_function=compute_reward, algo="sac",
                surrogate_steps=3_100, progress_bar=False,
            )  # fmt: skip
        actions.append(result.model.predict(record_log().observations, deterministic=True)[0])
    assert not result.report.is_recommended and np.array_equal(*actions)


@pytest.mark.parametrize(
    ("rewards", "failures", "reason"),
    [
        ([3, 3], (0, 0.04), None),
        ([9, 1.9], (0, 0), "on 1 of the 2"),
        ([1.4, 3], (0, 0), "on 1 of the 2"),
        ([3, 3], (0, 0.1), "range in 10% of"),
        ([3, 3], (0.01, 0), "terminates in 1% of"),
    ],
)
def test_policy_must_beat_both_baselines_on_every_model(rewards, failures, reason):
    def create_performance(rewards, failures=(0, 0)):
        return Performance(np.array(rewards), None, None, *np.reshape(failures, (2, 1)))

    baselines = {FITTED_CONTROLLER: create_performance([1, 2]), RECORDED: create_performance([1.5])}
    result = find_rejection_reason({POLICY: create_performance(rewards, failures), **baselines}, {})
    assert result is None if reason is None else reason in result


@pytest.mark.parametrize(("policy_leaves", "controller_leaves"), [(True, False), (True, True), (False, True)])
def test_policy_must_reject_a_load_if_the_controller_does(policy_leaves, controller_leaves):
    performances = {
        name: Performance(np.array([reward]), None, None, *np.zeros((2, 1)))
        for name, reward in [(POLICY, 2), (RECORDED, 1)]
    }
    responses = {
        POLICY: Responses(*[None] * 4, policy_leaves),
        FITTED_CONTROLLER: Responses(*[None] * 4, controller_leaves),
    }
    assert (find_rejection_reason(performances, responses) is None) == controller_leaves


def replace_temperatures(values):
    log = record_log()
    return replace(log, observations=np.column_stack([values, log.observations[:, 1:]]))


RANDOM_WALK = 350 + np.random.default_rng(0).normal(size=len(record_log())).cumsum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(transitions=record_log(episode_count=2)), "at least 200 steps.*got 118. Record a longer log"),
        (dict(transitions=record_log().observations), "must be a Transitions"),
        (dict(transitions=replace_temperatures(RANDOM_WALK)), "temperature no better than holding the last reading"),
        (dict(transitions=record_log(gain=0)), "no effect of the actions on temperature"),
        (
            dict(env=SensorHistoryWrapper(LinearPlant()), transitions=record_log(dither=0),
                 reward_function=lambda *b: b[0][:, 0]),
            "not identifiable. Record again with a random dither",
        ),
        (dict(env=SensorHistoryWrapper(LinearPlant())), "declares no setpoints"),
        (dict(reward_function=lambda *batches: batches[0]), r"reward_function must return one value for each row"),
        (dict(reward_function=lambda *batches: batches[0][:, 0] * np.nan), "reward_function must return finite"),
        (dict(termination_function=lambda *batches: False), r"termination_function must return one value"),
        (dict(algo="dqn"), "needs a Discrete action space"),
        (dict(algo="pppo"), "Did you mean"),
        (dict(surrogate_steps=0), "surrogate_steps must be a positive integer"),
        (dict(env=DummyVecEnv([make_env])), "one Gymnasium environment"),
        (dict(env=RandomEnv(spaces.Dict(level=spaces.Box(0, 1)))), "FlattenObservation"),
        (dict(env=gym.wrappers.NormalizeObservation(LinearPlant())), "has the wrapper NormalizeObservation"),
    ],
)  # fmt: skip
def test_bad_input_fails_before_training(arguments, message, monkeypatch, shorten_model_fits):
    monkeypatch.delattr(pretrain, "train_model")
    with pytest.raises(ValueError, match=message):
        pretrain_policy(**{"env": make_env(), "transitions": record_log(), **arguments})
