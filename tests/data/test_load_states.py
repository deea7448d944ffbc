import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import BOX, DISCRETE
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_latent import Encoder, load_states, load_transitions, pretrain_encoder
from sb3_latent.cli import main
from sb3_latent.data import state_dataset
from sb3_latent.data.readers import column_selection

VALUES = np.float32([[1.5, -20.25], [0.125, 3000], [2.75, 4e-3]])
PLAIN_CSV = "speed,torque\n1.5,-20.25\n0.125,3000\n2.75,4e-3\n"
SEMICOLON_CSV = PLAIN_CSV.replace(",", ";")
CSV_BY_DIALECT = {
    "clean": PLAIN_CSV,
    "semicolons": SEMICOLON_CSV,
    "decimal commas": SEMICOLON_CSV.replace(".", ","),
    "tabs and decimal commas": PLAIN_CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'speed,torque\n"1,5","-20,25"\n"0,125",3000\n"2,75","4e-3"\n',
    "aligned": "  speed   torque\n    1.5   -20.25 \n  0.125     3000\n   2.75     4e-3\n",
    "spaces after commas": PLAIN_CSV.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "blank rows": "\n" + PLAIN_CSV.replace("\n", "\n\n,\n"),
    "title": "Rig log\n\n" + PLAIN_CSV,
    "padded title": "Rig log, second day;\nRun 3;\n" + SEMICOLON_CSV,
    "separator hint": "sep=;\n" + SEMICOLON_CSV,
    "trailing separator": PLAIN_CSV.replace("\n", ",\n"),
    "numpy header": "# " + PLAIN_CSV,
    "Unicode minus": PLAIN_CSV.replace("-20", "−20"),
}


def load_text(text, columns=None):
    Path("log.csv").write_text(text, encoding="utf-8", newline="")
    return load_states("log.csv", columns)


@pytest.mark.parametrize("dialect", CSV_BY_DIALECT)
def test_dialects_give_the_same_states(dialect):
    states = load_text(CSV_BY_DIALECT[dialect])
    np.testing.assert_array_equal(states, VALUES)
    assert states.columns == ("speed", "torque")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([",.", ";.", ";,", "\t,", "\t.", " .", "|."]), st.booleans(), st.integers(2, 6), st.integers(0, 99)
)
def test_round_trip_in_any_dialect(sep_and_decimal, header, column_count, seed):
    values = np.random.default_rng(seed).normal(size=(150, column_count)) * 10.0 ** np.arange(column_count)
    frame = pd.DataFrame(values).add_prefix("x")
    text = frame.to_csv(sep=sep_and_decimal[0], decimal=sep_and_decimal[1], header=header, index=False)
    np.testing.assert_array_equal(load_text(text), np.float32(values))


def test_select_columns_by_case_insensitive_name_or_index():
    for columns in (["torque", "speed"], [" Torque", "SPEED"], [1, "0"]):
        np.testing.assert_array_equal(load_text(PLAIN_CSV, columns), VALUES[:, ::-1])


ROW_INDICES = np.arange(30)
OSCILLATING = np.float32(np.sin(ROW_INDICES) + 20)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_text_and_date_columns_are_excluded(suffix):
    channels = {"T": OSCILLATING, "valve open": ROW_INDICES % 2 == 0}
    text_columns = {"when": pd.date_range("2024-01-01", periods=30, freq="s"), "mode": ["auto", "manual"] * 15}
    getattr(pd.DataFrame({**text_columns, **channels}), f"to_{suffix}")(f"log.{suffix}", index=False)
    with pytest.warns(UserWarning, match="excluded.*'when', 'mode'"):
        states = load_states(f"log.{suffix}")
    assert states.columns == tuple(channels)
    np.testing.assert_array_equal(states, np.float32(list(channels.values())).T)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "column", [ROW_INDICES, ROW_INDICES % 10 * 0.1, 1.7e9 + ROW_INDICES + ROW_INDICES % 3 / 5, ROW_INDICES // 12]
)
def test_clock_or_counter_column_requires_explicit_columns(column, header):
    text = pd.DataFrame({"x": column, "heat": OSCILLATING}).to_csv(index=False, header=header)
    with pytest.raises(ValueError, match=r"increases like a clock.*(\['x', 'heat'\]|2 columns).*--columns"):
        load_text(text)
    np.testing.assert_array_equal(load_text(text, [1])[:, 0], OSCILLATING)


CSV_REQUIRING_NAMES = {
    "comment prefix before the header": "# speed torque load\n1.5 -20.25 7\n0.125 3000 7\n2.75 4e-3 7\n",
    "a preamble": "Rig\nspeed\t9\n\nX\tspeed\ttorque\tNote\n\t1.5\t-20.25\n\t0.125\t3000\n\t2.75\t4e-3\n",
    "rows of units": '"Logger","7"\n' + PLAIN_CSV.replace("torque\n", 'torque\nm/s,Nm\n"","Avg"\n'),
    "unnamed row names": '"speed","torque"\n"1",1.5,-20.25\n"2",0.125,3000\n"3",2.75,4e-3\n',
    "other letter case": PLAIN_CSV.replace("speed", "Speed "),
}


@pytest.mark.parametrize("dialect", {**CSV_BY_DIALECT, **CSV_REQUIRING_NAMES})
def test_header_is_found_by_column_names(dialect):
    np.testing.assert_array_equal(
        load_text({**CSV_BY_DIALECT, **CSV_REQUIRING_NAMES}[dialect], ["speed", "torque"]), VALUES
    )


def test_numeric_column_names():
    text = PLAIN_CSV.replace("speed,torque", "4711,4712")
    np.testing.assert_array_equal(load_text(text, ["4711", "4712"]), VALUES)
    with pytest.raises(ValueError, match="numeric tag names"):
        load_text(text)


def test_explicit_dialect_options():
    Path("log.txt").write_text("1:2\nWärme:b\n1,234:5\n2,500:6\n", encoding="cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        load_states("log.txt")
    states = load_states("log.txt", ["Wärme"], sep=":", decimal=",", skiprows=1, encoding="cp1252")
    np.testing.assert_array_equal(states, np.float32([[1.234], [2.5]]))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(suffix):
    pd.DataFrame(VALUES, columns=["a", "b"]).to_csv(f"log.csv.{suffix}", sep=";", index=False)
    np.testing.assert_array_equal(load_states(f"log.csv.{suffix}"), VALUES)


@pytest.mark.parametrize(("suffix", "name"), [("xlsx", "spreadsheet"), ("MAT", "MATLAB"), ("h5", "HDF5")])
def test_unsupported_format_error_names_the_format(suffix, name):
    Path(f"log.{suffix}").write_bytes(b"\x89\0")
    with pytest.raises(ValueError, match=f"{name}.*CSV"):
        load_states(f"log.{suffix}")


def test_memory_error_names_the_file(monkeypatch, capsys):
    def raise_memory_error(*args):
        raise MemoryError

    Path("log.csv").write_text(PLAIN_CSV)
    monkeypatch.setattr(column_selection, "parse_numbers", raise_memory_error)
    assert main(["pretrain", "log.csv"]) == 2
    assert "log.csv does not fit in memory" in capsys.readouterr().err


def test_default_pandas_header_is_not_data():
    np.testing.assert_array_equal(load_text(pd.DataFrame(VALUES).to_csv(index=False)), VALUES)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (PLAIN_CSV.replace("3000", ""), None, "log.csv, row 3, column 'torque': the value is missing"),
        (PLAIN_CSV.replace(",3000", ""), None, "row 3, column 'torque': the value is missing"),
        (PLAIN_CSV.replace("3000", "off"), None, "row 3, column 'torque': 'off' is not"),
        (PLAIN_CSV.replace("1.5", "NaN"), None, "row 2, column 'speed': 'NaN' is not"),
        (PLAIN_CSV.replace("3000", "1e99"), None, "row 3, column 'torque'"),
        (PLAIN_CSV.replace("3000", "3000,7"), None, "row 3 has 3 cells"),
        (PLAIN_CSV.replace("torque", "torque\nm/s,Nm"), None, "several rows that could be its header"),
        ("Time (s) heat\n0 20.5\n1 20\n", ["heat"], "3 names, and row 2 has 2 cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", ["b"], "row 3 has 2 cells"),
        ("a,b\nNaN,NaN\n1,2\n", ["a"], "row 2, column 'a'"),
        ("a,b\n" + "x,1\n2,y\n" * 9, ["a", "b"], "row 2, column 'a'.*row 6, column 'a'.* 18 bad cells"),
        (
            "\n".join(" ".join(["1.5", "2.5"] * 9) for _ in range(3)),
            None,
            "3 rows and 18 columns and may be transposed",
        ),
        ("a,b\n1 V,2\n3 V,4\n", None, "row 2, column 'a': '1 V'"),
        ("1.5,\n2.5,3\n0.5,1\n", None, "row 1"),
        ("a;b\n1,234;5\n2,500;6\n", None, "row 2.*thousands.*--decimal"),
        ("a;b\n1.234;5,5\n2.500;6,25\n", None, "row 2, column 'a': '1.234'"),
        ("speed\n1,5\n2,25\n", None, "decimal commas"),
        ("".join(f"{i / 10},{i % 3}.5\n" for i in range(20)), None, "like a clock"),
        (PLAIN_CSV, ["rpm"], r"no columns 'rpm'.*\['speed', 'torque'\]"),
        ("a,a\n1,2\n", ["a"], "2 columns 'a'"),
        ("a,mode\n1,on\n", ["mode"], "row 2, column 'mode'"),
        ("at,a\nx,1\ny,2\nTotal,3\n", ["a"], "row 4 is a summary"),
        ("a,b\n1,2\n3,1\n2,2\n1,5\n7,10\n", None, "row 6 is a summary"),
        ("a,b\n1,\0\n", ["a", "b"], "row 2, column 'b'"),
        ("nan,nan\n2.5,3\n3.5,4\n", None, "row 1, column 0: 'nan'"),
        ("", None, "no rows"),
        ("a,b\n", None, "no numbers"),
    ],
)
def test_parse_error_reports_row_and_column(text, columns, message):
    with pytest.raises(ValueError, match=message):
        load_text(text, columns)


def test_bad_cell_after_the_sample_is_reported():
    with pytest.raises(ValueError, match="row 120002, column 'b'"):
        load_text("a,b\n" + "1.5,2\n0.5,1\n" * 60_000 + "1,?\n")


def test_column_names_propagate_to_encoder_but_not_to_slices():
    states = load_text(PLAIN_CSV + PLAIN_CSV.partition("\n")[2] * 5)
    pretrain_encoder(states, max_steps=1).save("encoder.pt")
    assert Encoder.load("encoder.pt").columns == ("speed", "torque")
    assert states[:, ::-1].columns is None
    assert isinstance(states.mean(), np.float32)


def test_numpy_files():
    np.save("log.npy", VALUES.astype(float))
    np.save("named.npy", pd.DataFrame(VALUES, columns=["a", "b"]).to_records(index=False))
    np.savez("one.npz", anything=VALUES)
    np.savez("rollout.npz", obs=VALUES, actions=VALUES + 1)
    np.savez("ambiguous.npz", x=VALUES + 1, y=VALUES)
    for name in ("log.npy", "named.npy", "one.npz", "rollout.npz"):
        np.testing.assert_array_equal(load_states(name), VALUES)
    np.testing.assert_array_equal(load_states("ambiguous.npz", [1], key="y"), VALUES[:, 1:])
    with pytest.raises(ValueError, match=r"ambiguous.npz contains the arrays \['x', 'y'\]"):
        load_states("ambiguous.npz")


def test_size_limit_is_checked_before_reading(monkeypatch):
    states = np.random.default_rng(0).random((2000, 2))
    states[0, 0] = np.nan  # reading would report this first
    np.save("log.npy", states)
    np.savez_compressed("log.npz", states)
    pd.DataFrame(states, columns=["a", "b"]).to_csv("log.csv", index=False)
    pd.DataFrame(states, columns=["a", "b"]).to_parquet("log.parquet")
    monkeypatch.setattr(state_dataset, "MAX_VALUES", 500)
    for suffix in ("npy", "npz", "csv", "parquet"):
        with pytest.raises(ValueError, match="past the limit"):
            load_states(f"log.{suffix}")


class UnpicklingProbe:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_unpickling_requires_allow_pickle():
    np.save("objects.npy", np.array([UnpicklingProbe()]))
    np.savez("objects.npz", np.array([UnpicklingProbe()]))
    pd.to_pickle(UnpicklingProbe(), "buffer.pkl")
    for name in ("objects.npy", "objects.npz", "buffer.pkl"):
        with pytest.raises(ValueError, match=name):
            load_states(name)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["log.npy", "log.npz", "log.parquet", "log.csv"])
def test_corrupt_files(name):
    Path(name).write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(ValueError, match=name):
        load_states(name)


@pytest.mark.parametrize(("steps", "optimize_memory", "first_step"), [(3, False, 0), (7, False, 2), (7, True, 3)])
def test_replay_buffer_returns_filled_slots_in_order(steps, optimize_memory, first_step):
    buffer = ReplayBuffer(
        10, BOX, DISCRETE, n_envs=2, optimize_memory_usage=optimize_memory, handle_timeout_termination=False
    )
    for step in range(steps):
        observations = np.full((2, 3), step) + np.array([[0], [0.5]])
        buffer.add(observations, observations + 1, np.zeros(2), np.zeros(2), np.zeros(2), [{}, {}])
    assert load_states(buffer)[:, 0].tolist() == np.arange(first_step, steps, 0.5).tolist()


def test_dict_replay_buffer_is_flattened_in_extractor_order():
    buffer = DictReplayBuffer(10, spaces.Dict(z=BOX, gear=DISCRETE), DISCRETE)
    observation = {"z": np.float32([[4, 5, 6]]), "gear": np.array([2])}
    buffer.add(observation, observation, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    assert load_states(buffer).tolist() == [[0, 0, 1, 4, 5, 6]]


def test_saved_replay_buffer():
    DQN("MlpPolicy", gym.make("CartPole-v1"), buffer_size=99).learn(20).save_replay_buffer("buffer.pkl")
    assert load_states("buffer.pkl", allow_pickle=True).shape == (20, 4)


@pytest.mark.filterwarnings("ignore")
def test_minari(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    done_flags = dict(terminations=[False, True], truncations=[False, False])
    episodes = [
        EpisodeBuffer(observations=VALUES + i, actions=np.zeros(2, int), rewards=[0, 0], **done_flags) for i in (0, 1)
    ]
    space = spaces.Box(-np.inf, np.inf, (2,))
    minari.create_dataset_from_buffers("rig/log-v0", episodes, observation_space=space, action_space=DISCRETE)
    np.testing.assert_array_equal(load_states("minari:rig/log-v0"), np.vstack([VALUES, VALUES + 1]))
    log = load_transitions("minari:rig/log-v0")
    np.testing.assert_array_equal(log.observations, np.vstack([VALUES[:2], VALUES[:2] + 1]))
    assert log.episode_starts.tolist() == [True, False] * 2
