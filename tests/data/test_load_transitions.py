"""``load_transitions``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import BOX, CONTINUOUS, RandomEnv
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_latent import SensorHistoryWrapper, load_transitions, pretrain_encoder
from sb3_latent.data.readers import csv_reader

ROW_INDICES = np.arange(12)


def write_log(name="log.csv", **columns):
    pd.DataFrame({"angle": ROW_INDICES / 4, "volts": ROW_INDICES % 3, **columns}).to_csv(name, index=False)
    return name


def load_start_indices(source, **options):
    return np.flatnonzero(load_transitions(source, ["angle"], ["volts"], **options).episode_starts).tolist()


def test_columns_and_files():
    log = load_transitions([write_log(), write_log("second.csv.gz")], observations=["Angle"], actions=["volts"])
    assert (log.observations[:, 0].tolist(), log.actions[:, 0].tolist()) == (
        [*ROW_INDICES / 4] * 2,
        [*ROW_INDICES % 3] * 2,
    )
    assert (np.flatnonzero(log.episode_starts).tolist(), log.columns) == ([0, 12], ("angle",))


@pytest.mark.parametrize("labels", [[7, 7.0, 3], ["a", "a", "b"], [1, 1, "spare"]])
def test_episode_label_change_across_chunks(labels, monkeypatch):
    monkeypatch.setattr(csv_reader, "_SAMPLE_LINE_COUNT", 4)
    monkeypatch.setattr(csv_reader, "_CELLS_PER_CHUNK", 1)
    assert load_start_indices(write_log(run=np.array(labels, object).repeat([5, 4, 3])), episode="run") == [0, 9]


SECONDS = np.r_[0:5, 8:12, 0:3] + ROW_INDICES % 2 * 0.1  # a gap, a restart, and jitter
DATES = pd.Timestamp("2026-03-25 23:59:57") + pd.to_timedelta(np.r_[0:5, 8:12, 0:3], unit="s")


@pytest.mark.parametrize("clock", [SECONDS, 1.8e9 + SECONDS / 100, DATES, DATES.strftime("%d.%m.%Y %H:%M:%S")])
def test_time_gap_starts_an_episode(clock):
    assert load_start_indices(write_log(clock=clock), time="clock") == [0, 5, 9]


def test_repeated_timestamps_are_not_gaps():
    assert load_start_indices(write_log(clock=ROW_INDICES // 3), time="clock") == [0]


def test_split_at_bad_cells(capsys):
    write_log(angle=[0, 1, 2, "", "ERR", 5, 6, 7, 8, "inf", 10, 11])
    with pytest.raises(ValueError, match=r"row 5.*row 6.*'ERR'.*row 11.*3 bad cells.*--split-at-bad-cells"):
        load_start_indices("log.csv")
    assert load_start_indices("log.csv", split_at_bad_cells=True) == [0, 3, 7]
    assert "Dropped 3 of 12 rows" in capsys.readouterr().out


def test_dict_observation_with_discrete_subspace_as_one_column():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(200, 3)), columns=list("xyz")).assign(gear=np.arange(200) // 30 % 3)
    frame.assign(volts=generator.integers(3, size=200)).to_parquet("log.parquet")
    env = SensorHistoryWrapper(RandomEnv(spaces.Dict(speed=BOX, gear=spaces.Discrete(3))))
    log = load_transitions("log.parquet", {"speed": ["x", "y", "z"], "gear": "gear"}, ["volts"])
    encoder = pretrain_encoder(env, transitions=log)
    assert encoder.columns == ("gear",) * 3 + ("x", "y", "z")
    assert encoder.fitted_range[:3] == ((0, 1),) * 3
    for observations, message in [
        ({"speed": ["x", "y", "z"]}, "also has"),
        ({"speed": "x", "gear": "gear"}, "1 columns for 'speed'"),
    ]:
        with pytest.raises(ValueError, match=message):
            pretrain_encoder(env, transitions=load_transitions("log.parquet", observations, ["volts"]))


@pytest.mark.parametrize("wrap", [lambda env: env, SensorHistoryWrapper])
def test_replay_buffer_is_ordered_by_env_with_unscaled_actions(wrap):
    steps = [[], []]

    class RecordingEnv(RandomEnv):
        def step(self, action):
            steps[self.env_index].append([*self.last_observation, *action, self.steps == 0])
            self.last_observation, *step_results = super().step(action)
            return self.last_observation, *step_results

        def reset(self, **kwargs):
            self.last_observation, info = super().reset(**kwargs)
            return self.last_observation, info

    envs = [RecordingEnv(spaces.Box(-1, 1, (3,)), CONTINUOUS) for _ in steps]
    envs[0].env_index, envs[1].env_index = 0, 1
    model = SAC("MlpPolicy", DummyVecEnv([lambda env=env: wrap(env) for env in envs]), buffer_size=99)
    log = load_transitions(model.learn(22).learn(8).replay_buffer)
    np.testing.assert_allclose(
        np.c_[log.observations, log.actions, log.episode_starts], np.concatenate(steps), atol=1e-6
    )


def test_numpy_files():
    table = np.c_[ROW_INDICES / 4, ROW_INDICES % 3, ROW_INDICES // 6]
    np.save("log.npy", table)
    np.savez("log.npz", obs=table[:, :1], actions=table[:, 1], episode_starts=ROW_INDICES % 6 == 0)
    for log in (load_transitions("log.npy", [0], [1], episode=2), load_transitions("log.npz")):
        np.testing.assert_array_equal(np.c_[log.observations, log.actions, log.episode_starts.cumsum() - 1], table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(observations=["angle"]), r"observations and actions must be.*\['angle', 'volts'\]"),
        (dict(observations=["angle"], actions=["amps"]), "no columns 'amps'"),
        (dict(observations=["angle"], actions=["volts"], decimal=";"), "decimal"),
        (dict(observations=["angle"], actions=["volts"], action_timing="late"), "action_timing must be.*got 'late'"),
        (dict(observations=["angle"], actions=["volts"], max_time_step=2), "require a time column"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        load_transitions(Path(write_log()), **arguments)


@pytest.mark.parametrize("first_action", [9, None, "NaN"])
@pytest.mark.parametrize("boundary", [dict(episode="run"), dict(time="step")])
def test_action_timing_before_shifts_actions_within_each_episode(first_action, boundary):
    volts = [first_action, 1, 2, 3, 4, 5, first_action, 7, 8, 9, 10, 11]
    path = write_log(volts=volts, run=ROW_INDICES // 6, step=ROW_INDICES % 6)
    log = load_transitions([path, path], ["angle"], ["volts"], action_timing="before", **boundary)
    assert log.observations[:, 0].tolist() == [*ROW_INDICES / 4] * 2
    assert log.actions[:, 0].tolist() == [1, 2, 3, 4, 5, 5, 7, 8, 9, 10, 11, 11] * 2


def test_action_timing_before_never_shifts_across_a_bad_cell():
    path = write_log(volts=[None, 1, 2, None, 4, 5, 6, 7, 8, 9, 10, 11])
    with pytest.raises(ValueError, match=r"log\.csv, row 5, column 'volts'.* 1 bad cell "):
        load_transitions(path, ["angle"], ["volts"], action_timing="before")
    log = load_transitions(path, ["angle"], ["volts"], action_timing="before", split_at_bad_cells=True)
    assert log.actions[:, 0].tolist() == [1, 2, 2, 5, 6, 7, 8, 9, 10, 11, 11]


def test_action_timing_before_is_rejected_for_a_replay_buffer():
    with pytest.raises(ValueError, match="action_timing must be 'after'"):
        load_transitions(ReplayBuffer(4, BOX, CONTINUOUS), action_timing="before")


def test_npz_episode_starts_survive_dropped_rows():
    np.savez("log.npz", obs=np.where(ROW_INDICES == 2, np.nan, 1), actions=ROW_INDICES, episode_starts=ROW_INDICES == 6)
    assert np.flatnonzero(load_transitions("log.npz", split_at_bad_cells=True).episode_starts).tolist() == [0, 2, 5]
