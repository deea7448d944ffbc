"""The parts of learning in rounds that apply without a controller."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from linear_plant import LinearPlant, record_log
from tqdm import tqdm

from sb3_latent import pretrain_encoder
from sb3_latent.pretraining.observer.linear_maps import find_angle_pairs
from sb3_latent.surrogate.algorithms import ALGORITHMS
from sb3_latent.surrogate.cloning import distill_model
from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.dynamics import DynamicsModel
from sb3_latent.surrogate.ensemble import MEMBER_COUNT, fit_ensemble, predict_targets
from sb3_latent.surrogate.model_builder import build_model, create_feature_function
from sb3_latent.surrogate.objective import Objective
from sb3_latent.surrogate.policy_trainer import Baseline, PolicyTrainer
from sb3_latent.surrogate.reward_shaping import create_reward_shaper
from sb3_latent.surrogate.rounds.cost_terms import select_cost_terms
from sb3_latent.surrogate.rounds.plant_runner import PlantRunner
from sb3_latent.surrogate.rounds.reward_model import fit_reward
from sb3_latent.surrogate.rounds.round_runner import RoundRunner
from sb3_latent.surrogate.rounds.termination_model import fit_termination
from sb3_latent.surrogate.schedules import EXPLORATION
from sb3_latent.window import Window


@cache
def explore_env(env_id):
    runner = RoundRunner(gym.make(env_id), None)
    while runner.journal.step_count < 150:
        PlantRunner(runner.env, runner.journal, seed=0).run_episode(None, None, 1, max_step_count=150)
    return runner


def test_gaussian_process_is_precise_despite_outliers():
    inputs = th.rand(400, 3, generator=th.Generator().manual_seed(0)) * 4 - 2
    expected = th.stack([inputs[:, 0].sin() * inputs[:, 1], 2 * inputs[:, 2]], dim=1)
    targets = expected[:200].clone()
    targets[::40, 0] += 3
    weights = fit_ensemble(inputs[:200], targets, np.arange(200) % MEMBER_COUNT, th.ones(3), 0, True)
    errors = predict_targets(weights, inputs[200:].expand(MEMBER_COUNT, -1, -1)) - expected[200:]
    assert "kernel_weight" in weights and errors.abs().mean() < 2e-3


def test_exact_angle_pairs_are_preferred_to_adjacent_channels():
    angles = np.random.default_rng(0).normal(size=(500, 2)) * np.where(np.arange(500) < 40, 0.6, 0.02)[:, None]
    assert sorted(find_angle_pairs(np.hstack([np.sin(angles), np.cos(angles)]))) == [(0, 2), (1, 3)]


def test_pendulum_is_simulated_beyond_the_recorded_angles():
    task, env = explore_env("Pendulum-v1").get_task(), gym.make("Pendulum-v1").unwrapped
    surrogate, action = task.create_surrogate(1, horizon=50, seed=0), np.float32([[0.5]])
    for _ in range(20):
        (reading,) = surrogate.reset()
        env.state = np.array([np.arctan2(reading[1], reading[0]), reading[2]])
        expected_reading, expected_reward, *_ = env.step(action[0])
        (next_reading,), (reward,), (is_done,), _ = surrogate.step(action)
        if not is_done and abs(expected_reading[2]) < 8:
            np.testing.assert_allclose(next_reading, expected_reading, atol=2e-3)
            assert reward == pytest.approx(expected_reward, abs=0.02)


def test_save_load_keeps_angles_and_kernels():
    task = explore_env("Acrobot-v1").get_task()
    task.plant.dynamics.save("dynamics.json")
    loaded = DynamicsModel.load("dynamics.json")
    inputs = task.dataset.get_histories(np.arange(16)), task.dataset.encoded_actions[:16]
    assert loaded.angle_pairs == ((0, 1), (2, 3)) or loaded.angle_pairs == ((2, 3), (0, 1))
    assert "kernel_weight" in loaded.weights
    np.testing.assert_array_equal(loaded.predict_changes(*inputs), task.plant.dynamics.predict_changes(*inputs))


def test_constant_reward_is_replaced_by_novelty():
    dataset = explore_env("Acrobot-v1").get_task().dataset
    shape_rewards = create_reward_shaper(dataset, Objective.create(dataset, lambda *rows: 0 * rows[1] - 1, None))
    hanging_reward, inverted_reward = shape_rewards(np.zeros(2), np.float32([[1, 0, 1, 0, 0, 0], [-1, 0, 1, 0, 0, 0]]))
    assert inverted_reward > hanging_reward + 1


def test_termination_limit_holds_whatever_the_other_channels_are():
    compute_termination = explore_env("CartPole-v1").get_task().objective.termination_function
    readings = np.float32([[1.5, 0, 0.23, 0], [-1.5, 1, -0.23, 0], [1.5, 0, 0.19, 0], [0, 0, -0.19, -2]])
    assert compute_termination(readings, None, readings).tolist() == [True, True, False, False]


def test_cost_terms_of_a_potential_and_a_tracking_error_are_found():
    def compute_rewards(rows):
        return (
            np.hypot(*rows[:, 3:5].T) - np.hypot(*rows[:, :2].T) - 3 * np.abs(rows[:, 2] - rows[:, 3]) + rows[:, 6] ** 2
        )

    variables = np.random.default_rng(0).normal(size=(200, 7))
    terms = select_cost_terms(variables, 3, compute_rewards(variables))
    design = np.column_stack([term.compute_values(10 * variables) for term in terms])
    assert np.linalg.lstsq(design, compute_rewards(10 * variables))[1] < 1e-6
    assert not select_cost_terms(variables, 3, np.random.default_rng(1).normal(size=200))


def test_fitted_reward_and_termination():
    dataset = PlantDataset.from_transitions(record_log(), Window(4, 3, 1), LinearPlant().action_space)
    rows, steps = dataset.step_rows, np.arange(len(dataset) // 2)
    batches = dataset.readings[rows], dataset.actions[rows], dataset.readings[rows + 1]
    errors = batches[2][:, 0] - batches[2][:, 2]
    is_terminal = errors > np.quantile(errors[steps], 0.9)  # no limit on one channel explains this
    rewards = np.where(is_terminal, -100, -np.abs(errors) - 0.01 * batches[1][:, 0])
    compute_termination = fit_termination(dataset, steps, is_terminal[steps], seed=0)
    compute_reward = fit_reward(dataset, steps, rewards[steps], is_terminal[steps], compute_termination, seed=0)
    is_predicted = compute_termination(*batches)
    assert (is_predicted == is_terminal).mean() > 0.93 and is_predicted[is_terminal].mean() > 0.7
    assert np.abs(compute_reward(*batches) - rewards)[is_predicted == is_terminal].mean() < 0.01


def create_trainer(env_id, algo, seed):
    runner = explore_env(env_id)
    task, encoder = runner.get_task(), pretrain_encoder(runner.env, max_steps=0, seed=seed)
    compute_features = create_feature_function(runner.env.observation_space, encoder, task.dataset)
    progress_bar = tqdm(total=0, disable=True)
    trainer = PolicyTrainer(
        task, ALGORITHMS[algo], EXPLORATION, compute_features, 50, 0, Baseline(0, 0), seed, progress_bar
    )
    return trainer, lambda: build_model(runner.env, encoder, trainer, seed)


@pytest.mark.parametrize(("env_id", "algo"), [("Pendulum-v1", "ppo"), ("Pendulum-v1", "tqc"), ("CartPole-v1", "dqn")])
def test_next_round_starts_from_the_previous_model(env_id, algo, monkeypatch):
    monkeypatch.setattr("sb3_latent.surrogate.cloning._GRADIENT_STEPS", 150)
    (teacher_trainer, build_teacher), (trainer, build_student) = (create_trainer(env_id, algo, seed) for seed in (0, 1))
    observations = trainer.task.get_logged_observations(np.arange(150))
    if algo == "ppo":
        teacher_trainer.agent.policy.action_net.weight.data *= 100
    teacher = build_teacher()

    def compute_difference():
        outputs = [
            model.q_net(th.from_numpy(observations)).detach().numpy()
            if algo == "dqn"
            else model.predict(observations, deterministic=True)[0]
            for model in (teacher, build_student())
        ]
        return np.abs(outputs[0] - outputs[1]).mean()

    initial_difference = compute_difference()
    distill_model(trainer.agent.policy, trainer.env, trainer.task, teacher, seed=0)
    assert compute_difference() < 0.3 * initial_difference


def test_batches_have_more_recorded_transitions_if_the_model_is_poor(monkeypatch):
    task = explore_env("CartPole-v1").get_task()
    assert task.prediction_check.mean_error < 0.02
    monkeypatch.setitem(vars(task.prediction_check), "relative_errors", np.full((4, 4), 0.25))
    trainer, _ = create_trainer("CartPole-v1", "dqn", seed=0)
    trainer.agent.learn(300)
    samples = trainer.agent.replay_buffer.sample(400)
    recorded = th.from_numpy(trainer.env.compute_features(task.get_logged_observations(np.arange(150))))
    steps = th.cdist(samples.observations[-100:], recorded).argmin(dim=1).numpy()
    th.testing.assert_close(samples.observations[-100:], recorded[steps])
    rows = task.dataset.step_rows[steps]
    assert samples.actions[-100:, 0].tolist() == task.dataset.actions[rows].tolist()
    expected_features = trainer.env.compute_features(task.dataset.readings[rows + 1])
    np.testing.assert_allclose(samples.next_observations[-100:], expected_features, atol=1e-5)
    assert samples.dones[-100:, 0].tolist() == (np.abs(task.dataset.readings[rows + 1, 2]) > 0.2095).tolist()
