"""DataFrames as sources, and ``Transitions`` as a public class."""

import doctest

import numpy as np
import pandas as pd
import pytest
from helpers import BOX, RandomEnv

from sb3_latent import SensorHistoryWrapper, Transitions, load_states, load_transitions, pretrain_encoder
from sb3_latent.data import transitions

FRAME = pd.DataFrame({"level": [0.5, 1.25, 0.75, 2, 1, 0.25], "valve": [0, 2, 1, 2, 0, 1]})
TIMESTAMPS = pd.Timestamp("2026-03-01", tz="Europe/Berlin") + pd.to_timedelta([0, 1, 2, 3, 9, 10], unit="s")


def load_start_indices(source, **options):
    return np.flatnonzero(load_transitions(source, ["level"], ["valve"], **options).episode_starts).tolist()


def test_states_exclude_the_index_and_do_not_alias_the_frame():
    frame = FRAME.set_index(TIMESTAMPS).astype(np.float32)
    states = load_states(frame)
    assert (states.columns, states.dtype) == (("level", "valve"), np.float32)
    np.testing.assert_array_equal(states, FRAME)
    states[:] = -1
    pd.testing.assert_frame_equal(frame, FRAME.set_index(TIMESTAMPS).astype(np.float32))


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "int8[pyarrow]", "category", "string", object, "Sparse[int]"])
def test_column_dtypes(dtype):
    np.testing.assert_array_equal(load_states(FRAME.astype({"valve": dtype})), FRAME)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", "category", object])
def test_boolean_columns(dtype):
    is_open = FRAME.valve > 0
    np.testing.assert_array_equal(load_states(FRAME.assign(valve=is_open.astype(dtype)))[:, 1], is_open)


def test_categorical_column_gives_values_instead_of_codes():
    frame = FRAME.assign(valve=pd.Categorical(FRAME.valve * 50, categories=[100, 50, 0]))
    np.testing.assert_array_equal(load_states(frame)[:, 1], FRAME.valve * 50)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "category", "string", "int8[pyarrow]"])
def test_missing_value_is_a_bad_cell(dtype):
    frame = FRAME.assign(valve=FRAME.valve.astype(dtype).mask(FRAME.index == 2))
    with pytest.raises(ValueError, match="DataFrame, row 2, column 'valve': the value is missing"):
        load_start_indices(frame)
    assert load_start_indices(frame, split_at_bad_cells=True) == [0, 2]


def test_text_category_is_excluded_or_labels_episodes():
    frame = FRAME.assign(run=pd.Categorical(list("aabbbc")))
    with pytest.warns(UserWarning, match="'run'"):
        assert load_states(frame).columns == ("level", "valve")
    assert load_start_indices(frame, episode="run") == [0, 2, 5]


def test_datetime_index_is_the_default_time_column():
    assert load_start_indices(FRAME.set_index(TIMESTAMPS)) == [0, 4]
    assert load_start_indices(FRAME.assign(step=range(6)).set_index(TIMESTAMPS), time="step") == [0]
    assert load_start_indices(FRAME.assign(at=TIMESTAMPS).set_index("at", drop=False), time="at") == [0, 4]


def test_other_indexes_are_selected_by_name():
    assert load_start_indices(FRAME.drop(2)) == [0]
    assert load_start_indices(FRAME.drop(2), time="index") == [0, 2]
    frame = FRAME.assign(run=[1, 1, 2, 2, 2, 2], at=TIMESTAMPS).set_index(["run", "at"])
    assert load_start_indices(frame, episode="run", time="at") == [0, 2, 4]


def test_integer_labels_select_by_label():
    frame = FRAME.set_axis([2, 1], axis=1)
    np.testing.assert_array_equal(load_states(frame, [2, 1]), FRAME)
    with pytest.raises(ValueError, match="no columns '0'"):
        load_states(frame, [0])


def test_columns_as_a_pandas_index():
    FRAME.to_csv("log.csv", index=False)
    for source in (FRAME, "log.csv"):
        np.testing.assert_array_equal(load_states(source, FRAME.columns), FRAME)


def test_list_of_frames_and_files():
    FRAME.to_csv("log.csv", index=False)
    assert load_start_indices([FRAME, "log.csv", FRAME[["valve", "level"]]]) == [0, 6, 12]


@pytest.mark.parametrize(("source", "message"), [(FRAME[:0], "no rows"), (FRAME.level, "source must be.*got Series")])
def test_invalid_sources(source, message):
    with pytest.raises(ValueError, match=message):
        load_states(source)


def test_transitions_from_arrays_fit_an_observer():
    generator = np.random.default_rng(0)
    log = Transitions(generator.normal(size=(200, 3)), generator.integers(3, size=200), np.zeros(200), tuple("xyz"))
    assert pretrain_encoder(SensorHistoryWrapper(RandomEnv(BOX)), transitions=log).columns == tuple("xyz")


def test_transitions_docstring():
    result = doctest.testmod(transitions)
    assert result.attempted and not result.failed
