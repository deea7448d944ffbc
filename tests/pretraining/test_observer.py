"""The observer estimates the state, and rejects data from which it cannot be identified."""

from contextlib import nullcontext
from dataclasses import replace

import gymnasium as gym
import numpy as np
import plants
import pytest
import torch as th
from gymnasium import spaces
from helpers import BOX, RandomEnv, get_extractors, make_model, predict_actions, randomize_weights, run_onnx_policy
from stable_baselines3 import DQN

from sb3_latent import (
    Encoder,
    GaussianNoiseWrapper,
    LatentAugmentedExtractor,
    SensorHistoryWrapper,
    export_onnx,
    pretrain_encoder,
)
from sb3_latent.data.transitions import Transitions
from sb3_latent.pretraining.pretrain import run_pretraining


def make_position_only_env(env_id, channels, std):
    space = spaces.Box(-np.inf, np.inf, (len(channels),))
    env = gym.wrappers.TransformObservation(gym.make(env_id), lambda state: state[channels], space)
    return SensorHistoryWrapper(GaussianNoiseWrapper(env, std))


def run_policy(env, policy, step_count):
    histories, states = [env.reset(seed=9)[0]], [np.array(env.unwrapped.state)]
    for _ in range(step_count):
        histories.append(env.step(policy(states[-1]))[0])
        states.append(np.array(env.unwrapped.state))
    return np.array(histories), np.array(states)


def compute_rms(errors):
    return np.sqrt(np.square(errors).mean(axis=0))


def test_estimates_velocities_outside_the_training_range():
    env = make_position_only_env("CartPole-v1", [0, 2], 0.02)
    trained, untrained = (pretrain_encoder(env, rollout_steps=1000, max_steps=max_steps) for max_steps in (None, 0))
    histories, states = run_policy(env, lambda state: int((state - [1.5, 0, 0, 0]) @ [0.5, 1, 12, 2.5] > 0), 400)
    assert states[:, 0].max() > 2 * trained.fitted_range[0][1]
    (levels, rates), (_, untrained_rates) = trained.estimate(histories), untrained.estimate(histories)
    assert (compute_rms(levels - states[:, [0, 2]]) < 0.75 * 0.02).all()
    errors = [compute_rms(estimate / 0.02 - states[:, [1, 3]]) for estimate in (rates, untrained_rates)]
    assert (errors[0] < 0.2).all() and (errors[0] < 0.8 * errors[1]).all()  # a finite difference gives 1.4


def test_estimates_angular_velocity_from_cosine_and_sine():
    env = make_position_only_env("Pendulum-v1", [0, 1], 0.03)
    encoder = pretrain_encoder(env, rollout_steps=500)
    histories, states = run_policy(env, lambda state: [np.sign(state[1]) * (abs(state[1]) < 2)], 199)
    assert np.abs(states[:, 0]).max() > np.pi  # past where the angle wraps around
    (cosines, sines), rates = (estimate.T for estimate in encoder.estimate(histories))
    predicted_speeds = ((cosines * rates[1] - sines * rates[0]) / 0.05)[:-1]
    assert compute_rms(predicted_speeds - states[1:, 1]) < 0.1 * compute_rms(states[:, 1])


def test_estimates_noise_std_and_outperforms_persistence_forecast():
    result = run_pretraining(SensorHistoryWrapper(gym.make("Motor-v0")), rollout_steps=1000)
    assert result.noise_std[0] == pytest.approx(0.02, rel=0.2)
    assert result.prediction_rmse[0] < 0.6 * result.persistence_rmse[0]
    assert result.encoder.env_steps == 1000


def make_motor_transitions(row_count=1000, scale=(1, 1), offset=(0, 0)):
    """Return a single episode with a piecewise constant setpoint."""
    generator, motor = np.random.default_rng(0), plants.Motor()
    motor.reset(seed=0)
    actions, states = generator.integers(3, size=row_count), []
    for step, action in enumerate(actions):
        states.append([motor.angle, np.sin(step // 100)])
        motor.step(action)
    readings = states + generator.normal(size=(row_count, 2)) * [0.02, 0]
    return Transitions(readings * scale + offset, actions, np.zeros(row_count, bool))


@pytest.fixture
def motor():
    return SensorHistoryWrapper(plants.Motor())


def test_tracks_setpoint_steps_and_is_robust_to_outliers(motor):
    log = make_motor_transitions()
    result = run_pretraining(motor, transitions=log)
    histories = result.windows.rows.reshape(len(result.windows.rows), -1)
    np.testing.assert_allclose(
        result.encoder.estimate(histories)[0][:, 1], result.windows.latest_readings[:, 1], atol=0.01
    )
    with_outliers = log.observations.copy()
    for row in range(150, 1000, 200):
        with_outliers[row:, 0] += 3
    rates = [
        encoder.estimate(histories)[1][:, 0]
        for encoder in (result.encoder, pretrain_encoder(motor, transitions=replace(log, observations=with_outliers)))
    ]
    assert np.corrcoef(*rates)[0, 1] > 0.95


def test_latent_is_invariant_to_units_and_to_constant_channels(motor):
    results = [
        run_pretraining(motor, transitions=make_motor_transitions(600, *scale_and_offset))
        for scale_and_offset in ([(1, 1)], [(1500, 1e-3), (1e5, 0)], [(1, 0), (0, 350)])
    ]
    reference, converted, constant = (result.encoder(result.windows.rows.reshape(598, -1)) for result in results)
    th.testing.assert_close(converted, reference, atol=0.02, rtol=0)
    assert constant.isfinite().all()
    th.testing.assert_close(constant[:, 0], reference[:, 0], atol=0.02, rtol=0)


def test_transitions_are_subsampled_and_env_is_not_stepped():
    plant = RandomEnv()
    rows = np.random.default_rng(0).normal(size=(200_000, 3))
    result = run_pretraining(
        SensorHistoryWrapper(plant), transitions=Transitions(rows, np.arange(200_000) % 3, rows[:, 0] > 3)
    )
    assert (plant.total_steps, result.encoder.env_steps, len(result.windows.rows)) == (0, 0, 4096)
    assert pretrain_encoder(SensorHistoryWrapper(plant)).validation_loss is None and plant.total_steps == 0


def test_save_load_and_determinism(motor):
    encoder = pretrain_encoder(motor, transitions=make_motor_transitions(200))
    encoder.save("observer.pt")
    assert Encoder.load("observer.pt") == encoder == pretrain_encoder(motor, transitions=make_motor_transitions(200))
    assert Encoder.load("observer.pt").window == motor.window


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda log: make_motor_transitions(40), "at least 50 steps.*Record more"),
        (lambda log: replace(log, episode_starts=np.ones(len(log))), "got 0"),
        (lambda log: replace(log, actions=log.actions * 0), "must vary.*dither"),
        (lambda log: replace(log, actions=12 * (log.actions - 1)), "not in the environment's Discrete"),
        (lambda log: replace(log, observations=log.observations[:, :1]), "1 channels.*has 2"),
        (lambda log: replace(log, actions=log.actions[1:]), "one of each in every row"),
        (lambda log: log.observations, "load_transitions"),
    ],
)
def test_invalid_transitions(modify, message, motor):
    with pytest.raises(ValueError, match=message):
        pretrain_encoder(motor, transitions=modify(make_motor_transitions(100)))


@pytest.mark.parametrize(("dither", "is_rejected"), [(0, True), (0.4, False)])
def test_closed_loop_data_requires_dither(dither, is_rejected):
    env, generator = SensorHistoryWrapper(gym.make("Pendulum-v1")), np.random.default_rng(0)

    def controller(reading):
        _, sine, speed = reading
        return np.clip([-0.5 * sine - 0.1 * speed + dither * generator.normal()], -2, 2)

    with pytest.raises(ValueError, match=r"linear function of the readings.*dither") if is_rejected else nullcontext():
        assert pretrain_encoder(env, rollout_steps=400, policy=controller).validation_loss < 0.5


def test_invalid_arguments(motor):
    observer, plant = pretrain_encoder(motor), RandomEnv()
    for call, message in [
        (lambda: pretrain_encoder(plant, "observer", rollout_steps=500), "SensorHistoryWrapper"),
        (lambda: pretrain_encoder(SensorHistoryWrapper(plant), rollout_steps=10), "500 is usually enough"),
        (lambda: pretrain_encoder(motor, latent_dim=4), "latent_dim must be None"),
        (lambda: LatentAugmentedExtractor(BOX, "observer"), "SensorHistoryWrapper"),
        (lambda: LatentAugmentedExtractor(BOX, observer), "SensorHistoryWrapper"),
        (
            lambda: LatentAugmentedExtractor(SensorHistoryWrapper(plants.Motor(), 5).observation_space, observer),
            "same length",
        ),
        (lambda: LatentAugmentedExtractor(motor.observation_space, rollout_steps=500), "needs a model"),
        (lambda: LatentAugmentedExtractor(motor.observation_space, observer, rollout_steps=500), "already trained"),
        (lambda: LatentAugmentedExtractor(motor.observation_space, rollout_steps=-1), "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert plant.total_steps == 0


def test_sparse_observer_is_independent_of_batch_size_and_exports():
    env = SensorHistoryWrapper(RandomEnv(spaces.Box(-1, 1, (12,))))
    model = randomize_weights(make_model(DQN, env, rollout_steps=150).learn(160))
    extractor, histories = get_extractors(model)[0], model.replay_buffer.observations[:150, 0]
    assert "encoder_sparse_values" in dict(extractor.named_buffers()).keys() - extractor.state_dict().keys()
    batch = th.tensor(histories)
    th.testing.assert_close(extractor(batch), th.cat([extractor(row) for row in batch.split(1)]), atol=1e-4, rtol=0)
    export_onnx(model, "policy.onnx", stateful=False)
    np.testing.assert_array_equal(run_onnx_policy(observation=histories), predict_actions(model, histories))
