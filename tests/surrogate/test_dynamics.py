import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from linear_plant import DEAD_TIME, GAIN, INTEGRAL_GAIN, POLE, PROPORTIONAL_GAIN, get_task, make_env, record_log

from sb3_latent.surrogate.dataset import PlantDataset
from sb3_latent.surrogate.dynamics import DynamicsModel
from sb3_latent.surrogate.model_validation import compute_step_responses
from sb3_latent.surrogate.simulator import Simulator


def create_dataset(log):
    env = make_env()
    return PlantDataset.from_transitions(log, env.window, env.action_space)


def test_histories_equal_those_of_the_wrapper():
    env, log = make_env(), record_log()
    expected = [env.reset(seed=1)[0]] + [env.step(action)[0] for action in log.actions[60:70]]
    histories = create_dataset(log).get_histories(np.arange(59, 70))
    np.testing.assert_allclose(histories.reshape(11, -1), expected, atol=1e-6)


def test_sentinel_is_interpolated_and_initial_transients_are_kept():
    observations = record_log().observations.copy()
    observations[100, 0], observations[::60, 1] = 9999, np.linspace(50, 60, 16)
    readings = create_dataset(replace(record_log(), observations=observations)).readings
    assert readings[100, 0] == pytest.approx(observations[[99, 101], 0].mean())
    np.testing.assert_array_equal(readings[:, 1], observations[:, 1])


def test_step_response_has_the_true_dead_time_and_gain():
    task = get_task()
    dataset = task.dataset
    responses = compute_step_responses(task.plant)[:40, 0] * dataset.readings.std(axis=0) / (50 * dataset.action_std)
    expected = GAIN * (1 - POLE ** (np.arange(1, 41) - DEAD_TIME).clip(0)) / (1 - POLE)
    np.testing.assert_allclose(responses[:, 0], expected, atol=0.02)
    assert np.abs(responses[:, 1]).max() < 0.005 and not responses[:, 2].any()  # the disturbance and the setpoint
    assert task.time_constant == pytest.approx(DEAD_TIME - 1 / np.log(POLE), abs=1.5)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_held_out_simulation_beats_holding_the_reading(is_discrete):
    assert get_task(is_discrete).prediction_check.relative_errors[:, 0].max() < 0.3


def test_recorded_actions_and_innovations_reproduce_the_log():
    plant = get_task().plant
    simulator = Simulator(plant, np.full(plant.dynamics.member_count, 59))
    for row in range(60, 119):
        readings = simulator.step(np.tile(plant.dataset.encoded_actions[row], (len(simulator.steps), 1)))
        assert np.abs(readings - plant.dataset.readings[row + 1]).max() < 1e-3


def test_logged_controller_is_identified_despite_the_dither():
    controller = get_task().logged_controller
    assert -50 * controller.gains[0, 0] == pytest.approx(PROPORTIONAL_GAIN, rel=0.02)
    assert -50 * controller.integral_gains[0, 0] == pytest.approx(INTEGRAL_GAIN, rel=0.02)
    assert np.abs(controller.gains[1:]).max() < 1e-3


def test_save_load():
    task = get_task()
    task.plant.dynamics.save("dynamics.json")
    loaded = DynamicsModel.load("dynamics.json")
    inputs = task.dataset.get_histories(np.arange(16)), task.dataset.encoded_actions[:16]
    assert loaded.window == make_env().window
    np.testing.assert_array_equal(loaded.predict_changes(*inputs), task.plant.dynamics.predict_changes(*inputs))

    text = Path("dynamics.json").read_text()
    for content, message in [(text[:99], "truncated"), (json.dumps({**json.loads(text), "version": 9}), "Upgrade")]:
        Path("dynamics.json").write_text(content)
        with pytest.raises(ValueError, match=message):
            DynamicsModel.load("dynamics.json")
