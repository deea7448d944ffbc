from dataclasses import replace

import numpy as np
import pytest
from helpers import ALGORITHMS, DISCRETE, make_model
from linear_plant import get_task, make_env
from sb3_contrib import MaskablePPO

from sb3_latent.surrogate.objective import Objective
from sb3_latent.surrogate.training_env import TrainingVecEnv


def create_surrogate(reward_function=None, termination_function=None, env_count=100):
    task = get_task()
    objective = Objective.create(task.dataset, reward_function, termination_function)
    return replace(task, objective=objective).create_surrogate(env_count, horizon=20, seed=0)


def run_constant_action(env, power, step_count):
    env.reset()
    return [env.step(np.full((env.num_envs, 1), power, np.float32)) for _ in range(step_count)]


@pytest.mark.parametrize("algorithm", [algorithm for algorithm in ALGORITHMS if algorithm is not MaskablePPO])
def test_any_algorithm_trains_on_the_surrogate(algorithm):
    is_discrete = ALGORITHMS[algorithm][1] == DISCRETE
    surrogate, plant = get_task(is_discrete).create_surrogate(5, horizon=5, seed=0), make_env(is_discrete)
    assert (surrogate.observation_space, surrogate.action_space) == (plant.observation_space, plant.action_space)
    if algorithm.__name__ == "ARS":  # it supports only one environment
        surrogate = get_task().create_surrogate(1, horizon=5, seed=0)
    model = make_model(algorithm, surrogate).learn(80)
    assert model._n_updates and plant.action_space.contains(model.predict(plant.reset(seed=0)[0])[0])


def test_seed_makes_episodes_deterministic():
    env, results = create_surrogate(), []
    for seed in (1, 1, 2):
        env.seed(seed)
        results.append(run_constant_action(env, 50, 3)[-1][0])
    assert np.array_equal(results[0], results[1]) and not np.array_equal(results[0], results[2])


def test_loads_are_hidden_and_vary():
    env = create_surrogate()
    env.episode_length = 10**6
    rows = run_constant_action(env, 50, 60)[-1][0].reshape(env.num_envs, 8, -1)
    assert not rows[..., 3].any()  # the history has the commanded action
    assert rows[:, -1, 0].std() > 1.5  # the disturbance alone gives about 0.6


def test_leaving_the_range_of_the_log_is_not_rewarded():
    env = create_surrogate(lambda readings, actions, next_readings: next_readings[:, 0])
    env.episode_length = 10**6
    observations, rewards, _, _ = run_constant_action(env, 100, 40)[-1]
    low, high = env.plant.dataset.bounds[:, 0]
    is_outside = make_env().window.newest_reading(observations)[:, 0] > high + 0.2 * (high - low)
    assert (
        is_outside.mean() > 0.8
        and rewards[is_outside].max() <= env.objective.evaluate_log(env.plant.dataset).min() + 1e-3
    )


def test_termination_and_truncation():
    env = create_surrogate(termination_function=lambda readings, actions, next_readings: next_readings[:, 0] > 362)
    infos = [info for step in run_constant_action(env, 65, 60) for info in step[3] if info]
    temperatures = make_env().window.newest_reading(np.array([info["terminal_observation"] for info in infos]))[:, 0]
    is_truncated = np.array([info["TimeLimit.truncated"] for info in infos])
    assert 0 < is_truncated.mean() < 1 and np.array_equal(is_truncated, temperatures <= 362)


def test_standardized_rewards_preserve_the_value_of_a_termination():
    surrogate = create_surrogate(lambda *batches: batches[2][:, 0], lambda *batches: np.ones(len(batches[0])), 5)
    env = TrainingVecEnv(surrogate, lambda observations: observations, gamma=0.9)
    env.reset()
    _, rewards, _, _ = env.step(np.zeros((5, 1), np.float32))
    np.testing.assert_allclose(env.value_offset + env.value_scale * rewards, surrogate.next_readings[:, 0], rtol=1e-4)
