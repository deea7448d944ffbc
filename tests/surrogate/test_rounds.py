import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from linear_plant import LinearPlant, PIController, get_task, make_env, record_log
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_latent import FallbackControllerWrapper, SensorHistoryWrapper, pretrain_policy
from sb3_latent.controllers import start_episode
from sb3_latent.surrogate.policy_trainer import Baseline, Checkpoint, PolicyTrainer
from sb3_latent.surrogate.rounds import round_runner
from sb3_latent.surrogate.rounds.authority import assess_episode, compute_authority
from sb3_latent.surrogate.rounds.journal import Episode, open_journal
from sb3_latent.surrogate.schedules import FROM_LOG, REFINEMENT

pytestmark = pytest.mark.filterwarnings("ignore::sb3_latent.surrogate.pretrain.NotRecommendedWarning")

KILLED_RUN = """
import os, signal, sys
import gymnasium as gym
from sb3_latent import pretrain_policy

class Rig(gym.Wrapper):
    def step(self, action):
        with open("rig.txt", "a") as file:
            file.write(".")
        if os.path.getsize("rig.txt") == 140:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.env.step(action)

env = Rig(gym.make("CartPole-v1", max_episode_steps=20))
pretrain_policy(env, rollout_steps=200, surrogate_steps=1, output_directory="run")
"""


def read_records(kind):
    return [
        record for record in map(json.loads, Path("run/steps.jsonl").read_text().splitlines()) if record["kind"] == kind
    ]


def test_killed_run_resumes_without_repeating_or_losing_a_step(monkeypatch, shorten_model_fits):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN], capture_output=True).returncode
    earlier_steps = read_records("step")
    assert len(earlier_steps) == 139 and len(read_records("policy")) == 1
    with open("run/steps.jsonl", "a") as file:
        file.write('{"kind": "st')  # a record that the crash cut off

    exec(KILLED_RUN, {})
    assert Path("rig.txt").stat().st_size == 200 and read_records("step")[:139] == earlier_steps
    first_readings = [tuple(record["reading"]) for record in read_records("reset")]
    assert len(read_records("step")) == 199 and len(set(first_readings)) == len(first_readings)

    monkeypatch.delattr(round_runner, "train_model")  # a finished run neither steps nor trains
    exec(KILLED_RUN, {})
    assert Path("rig.txt").stat().st_size == 200 and "Measured on the plant" in Path("run/report.md").read_text()
    with pytest.raises(ValueError, match="a run with seed=0, but this call has 1"):
        pretrain_policy(gym.make("CartPole-v1"), rollout_steps=200, output_directory="run", seed=1)


def test_second_process_cannot_use_the_directory():
    with (
        open_journal(Path(), {}),
        pytest.raises(ValueError, match="in use by another process"),
        open_journal(Path(), {}),
    ):
        pass


def test_fallback_keeps_every_step_near_the_controller(shorten_model_fits):
    plant = LinearPlant()
    env = FallbackControllerWrapper(plant, PIController(), {0: (320, 380)}, max_move=15)
    env = SensorHistoryWrapper(env, length=8, setpoints={0: 2})
    result = pretrain_policy(
        env,
        transitions=record_log(episode_count=4),
        rollout_steps=181,
        surrogate_steps=1,
        output_directory="run",
        progress_bar=False,
    )
    assert plant.call_count == 181 + 4 and result.transitions.env_steps == 181 and len(result.transitions) == 240 + 185
    assert [record["policy_id"] for record in read_records("reset")] == [None, None, 120, 120]
    controller = PIController()
    for reading, action in zip(
        result.transitions.observations[-63:-3], result.transitions.actions[-63:-3], strict=True
    ):
        assert abs(action - controller(reading)) <= 10 + 1e-3

    result.surrogate.reset()
    histories = [
        result.surrogate.step(np.full((20, 1), power, np.float32))[0].reshape(20, 8, -1) for power in (0, 100)
    ][-1]
    is_running = histories[:, -3, -1] > 0
    assert np.median(np.diff(histories[is_running, -2:, 3])) == pytest.approx(
        15 / 50, abs=1e-4
    )  # the surrogate has max_move


def test_controller_acts_first_if_the_log_is_uninformative():
    env = FallbackControllerWrapper(LinearPlant(), PIController())
    runner = round_runner.RoundRunner(env, None, reward_function=lambda *rows: rows[0][:, 0])
    assert not runner._can_start_from_log(record_log(dither=0))


def test_policy_that_is_not_recommended_never_acts_without_a_fallback(shorten_model_fits):
    env = make_env()
    for _ in range(2):  # the second call resumes
        with pytest.raises(ValueError, match=r"No plant step was taken.*FallbackControllerWrapper"):
            pretrain_policy(
                env, transitions=record_log(episode_count=4), rollout_steps=100, surrogate_steps=1,
                output_directory="run", progress_bar=False,
            )  # fmt: skip
    assert env.unwrapped.call_count == 0


def test_authority_is_earned_and_lost():
    sequences = [[], [None, True], [True] * 5, [True] * 5 + [False], [True, False], [False] * 9]
    episodes = [[Episode(100, 0, [], is_acceptable=value) for value in values] for values in sequences]
    assert list(map(compute_authority, episodes)) == [0.1, 0.2, 1, 0.5, 0.1, 0.025]


def test_episode_is_assessed_against_the_controller_under_its_own_setpoints():
    def record_episode(controller, seed):
        plant, controller = LinearPlant(), start_episode(controller)
        episode = Episode(0, 1, [plant.reset(seed=seed)[0]])
        for _ in range(59):
            episode.actions.append(np.float32(np.clip(controller(episode.readings[-1]), 0, 100)).reshape(1))
            reading, reward, *_ = plant.step(episode.actions[-1])
            episode.readings.append(reading)
            episode.rewards.append(reward)
        return episode

    def create_scaled_controller(gain):
        controller = start_episode(PIController())
        return lambda reading: controller(reading + (gain - 1) * (reading[0] - reading[2]) * np.eye(3)[0])

    for seed in range(4):
        strong, weak = (record_episode(create_scaled_controller(gain), seed) for gain in (1.4, 0.6))
        assert sum(strong.rewards) > sum(record_episode(PIController(), seed).rewards) > sum(weak.rewards)
        assert assess_episode(get_task(), strong) and not assess_episode(get_task(), weak)
    assert not assess_episode(get_task(), replace(strong, fallback_step_count=20))
    assert not assess_episode(get_task(), replace(strong, is_terminated=True))


def test_one_round_balances_a_pole():
    model = pretrain_policy(gym.make("CartPole-v1"), rollout_steps=100, progress_bar=False).model
    assert evaluate_policy(model, make_vec_env(lambda: gym.make("CartPole-v1"), 10, seed=0), 10)[0] > 400


def test_error_keeps_the_steps():
    env = gym.wrappers.TransformReward(
        LinearPlant(), lambda reward: reward if env.unwrapped.step_count < 30 else np.nan
    )
    with pytest.raises(ValueError, match="reward must be finite") as error:
        pretrain_policy(env, rollout_steps=100)
    assert len(error.value.transitions) == 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(rollout_steps=0), "Without a log, pass rollout_steps"),
        (dict(rollout_steps=20), "at least 100"),
        (dict(rollout_steps=100, transitions=record_log()), "declares no setpoints"),
        (
            dict(rollout_steps=100, transitions=record_log(dither=0), reward_function=lambda *rows: rows[0][:, 0]),
            "dither",
        ),
        (dict(rollout_steps=100, reward_function=lambda *batches: batches[0][0]), "one value for each row"),
    ],
)
def test_bad_input_takes_no_step(arguments, message):
    plant = LinearPlant()
    with pytest.raises(ValueError, match=message):
        pretrain_policy(plant, **arguments)
    assert plant.call_count == 0


@pytest.mark.parametrize(("schedule", "expected_reward"), [(FROM_LOG, 0.5), (REFINEMENT, 1.0)])
def test_only_the_first_training_trades_reward_for_low_travel(schedule, expected_reward):
    trainer, restored = object.__new__(PolicyTrainer), {}
    trainer.agent = SimpleNamespace(policy=SimpleNamespace(load_state_dict=restored.update))
    trainer._schedule, trainer._baseline = schedule, Baseline(reward=0, travel=1)
    trainer.checkpoints = [Checkpoint(reward, travel, {"reward": reward}) for reward, travel in ((1.0, 4), (0.5, 3))]
    trainer.restore_best_checkpoint()
    assert restored == {"reward": expected_reward}
