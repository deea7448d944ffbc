"""Column lookup, conversion of columns to float32, and reporting of bad cells."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sb3_latent.data.readers.cell_parsing import (
    GROUPED_NUMBER,
    is_date,
    is_number,
    normalize_column_name,
    parse_numbers,
)
from sb3_latent.data.readers.timestamps import ClockOptions, find_time_gaps, parse_clock
from sb3_latent.data.state_dataset import check_size

Column = str | int
Columns = Sequence[Column]

_MAX_REPORTED_CELLS = 5
_MAX_LISTED_NAMES = 60
_TAIL_ROW_COUNT = 6  # searched for summary rows
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """
    A tabular source that is read once, in chunks.

    :param source_name: Identifies the source in messages.
    :param names: Column names, or None. Entries past ``column_count`` name the levels of a DataFrame's index.
    :param chunks: Frames whose column labels are 0, 1, ... and whose index is the row number to report in messages.
    :param decimal: Decimal mark of the numbers in text cells, or None if it is unknown.
    :param min_row_count: Lower bound on the number of rows, to check the size limit before reading.
    :param estimated_row_count: Number of rows to allocate at first, if it exceeds ``min_row_count``.
    :param has_integer_names: If True, an integer selects a column by name and never by index.
    :param default_episode_index: Index of the episode column to use if the caller names none.
    :param default_time_index: Index of the time column to use if the caller names none.
    """

    source_name: str
    names: list[str] | None
    column_count: int
    chunks: Iterator[pd.DataFrame]
    decimal: str | None = None
    min_row_count: int = 0
    estimated_row_count: int = 0
    has_integer_names: bool = False
    default_episode_index: int | None = None
    default_time_index: int | None = None

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        return _group_indices(self.names or ())

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        return _group_indices(map(normalize_column_name, self.names or ()))

    def describe_columns(self) -> str:
        if self.names:
            return f"Its columns are {abbreviate(self.names)}"
        return f"It has {self.column_count} columns with no names"

    def format_column(self, index: int) -> str:
        return repr(self.names[index]) if self.names and self.names[index] else str(index)

    def find_columns(self, requested_columns: Columns) -> list[int]:
        """Return column indices. Match by exact name, then by case-insensitive name, then by index."""
        if isinstance(requested_columns, str) or len(requested_columns) == 0:
            raise ValueError(f"columns must be a non-empty list of names or indices, got {requested_columns!r}.")
        indices = []
        for column in map(str, requested_columns) if self.has_integer_names else requested_columns:
            matches = self._indices_by_name.get(column, []) if isinstance(column, str) else []
            if isinstance(column, str) and not matches:
                matches = self._indices_by_normalized_name.get(normalize_column_name(column), [])
            if not (matches or self.has_integer_names) and str(column).isdecimal() and int(column) < self.column_count:
                matches = [int(column)]
            if len(matches) != 1:
                raise ValueError(
                    f"{self.source_name} has {len(matches) or 'no'} columns {column!r}. {self.describe_columns()}. "
                    "Expected a unique name or a zero-based index."
                )
            indices += matches
        return indices


def _group_indices(names: Iterable[str]) -> dict[str, list[int]]:
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    return indices_by_name


def abbreviate(cells: list[str]) -> str:
    """Format a list for a message, omitting the middle of a long one."""
    if len(cells) <= _MAX_LISTED_NAMES:
        return str(cells)
    return (
        f"{str(cells[: _MAX_LISTED_NAMES - 1])[:-1]}, ... {len(cells) - _MAX_LISTED_NAMES:,} more ..., {cells[-1]!r}]"
    )


def get_column_names(columns: Columns) -> list[str]:
    """Return the entries of ``columns`` that are names: "4711" is a tag name, and "2" is an index."""
    return [name for name in columns if isinstance(name, str) and not (name.isdecimal() and int(name) < 100)]


def read_columns(
    table: Table,
    indices: list[int],
    episode_index: int | None = None,
    time_index: int | None = None,
    split_at_bad_cells: bool = False,
    clock_options: ClockOptions | None = None,
    lagged_column_count: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """
    Return the columns at ``indices`` as float32, and a mask of the rows that start an episode.

    :param lagged_column_count: The last so many of ``indices`` were recorded one row late, and are shifted back within
        each episode. An episode's first value is unused and may be missing, and its last value is repeated.
    """
    boundary_indices = {index for index in (episode_index, time_index) if index is not None}
    rows, row_numbers, raw_cells, tail = _read_values(table, indices, boundary_indices)
    bad_masks = {index: ~np.isfinite(rows[:, position]) for position, index in enumerate(indices) if index in raw_cells}
    episode_starts = np.arange(len(rows)) == 0
    if episode_index is not None:
        labels = pd.concat([_parse_episode_labels(chunk, table.decimal) for chunk in raw_cells[episode_index]])
        episode_starts |= (labels != labels.shift()).to_numpy()
        bad_masks[episode_index] = (
            bad_masks.get(episode_index, False) | pd.concat(raw_cells[episode_index]).isna().to_numpy()
        )
    if time_index is not None:
        clock_options = clock_options or ClockOptions()
        description = f"{table.source_name}, time column {table.format_column(time_index)}"
        clock = parse_clock(raw_cells[time_index], table.decimal, clock_options, description)
        episode_starts |= find_time_gaps(clock, episode_starts, clock_options, description)
        bad_masks[time_index] = bad_masks.get(time_index, False) | ~np.isfinite(clock)

    lag_start = len(indices) - lagged_column_count
    if lagged_indices := bad_masks.keys() & set(indices[lag_start:]) - set(indices[:lag_start]) - boundary_indices:
        is_valid = ~np.any(list(bad_masks.values()), axis=0)
        is_unused = episode_starts & np.r_[is_valid[1:] & ~episode_starts[1:], False]
        bad_masks |= {index: bad_masks[index] & ~is_unused for index in lagged_indices}

    is_bad = pd.DataFrame(bad_masks, row_numbers, dtype=bool)
    if (is_dropped := is_bad.to_numpy(bool).any(axis=1)).any():
        report = _describe_bad_cells(table, is_bad[is_dropped], raw_cells, time_index)
        if not split_at_bad_cells or is_dropped.all():
            raise ValueError(
                f"{report} Correct the file, select other columns, or drop these rows and end the episode at each "
                "with split_at_bad_cells (--split-at-bad-cells)."
            )
        print(f"{report} Dropped {is_dropped.sum():,} of {len(rows):,} rows; each ends an episode.")
        episode_starts[1:] |= is_dropped[:-1]
        rows, episode_starts, row_numbers = rows[~is_dropped], episode_starts[~is_dropped], row_numbers[~is_dropped]
    _check_no_summary_row(table, rows, row_numbers, tail)
    if lagged_column_count:
        has_successor = np.r_[~episode_starts[1:], False]
        rows[:, lag_start:] = rows[np.arange(len(rows)) + has_successor, lag_start:]
    return rows, episode_starts


def _read_values(
    table: Table, indices: list[int], boundary_indices: set[int]
) -> tuple[np.ndarray, pd.Index, dict[int, list[pd.Series]], pd.DataFrame]:
    """
    Consume ``table.chunks``.

    :return: The columns at ``indices`` as float32, not finite at bad cells; the row numbers; the unparsed cells by
        column index and chunk, which are all cells for ``boundary_indices`` and otherwise the bad ones; the last rows.
    """
    check_table_size(table, table.min_row_count, len(indices))
    # Resized in place, since concatenating blocks would double the peak memory.
    rows = np.empty((max(table.min_row_count, table.estimated_row_count), len(indices)), np.float32)
    row_count, row_numbers, raw_cells = 0, [], defaultdict(list)
    for chunk in filter(len, table.chunks):
        block = np.empty((len(indices), len(chunk)), np.float32)
        with np.errstate(over="ignore"):
            for position, index in enumerate(indices):
                block[position] = parse_numbers(chunk[index], table.decimal)
        is_finite = np.isfinite(block)
        bad_positions = {indices[position]: position for position in np.flatnonzero(~is_finite.all(axis=1))}
        for index in boundary_indices | bad_positions.keys():
            is_kept = slice(None) if index in boundary_indices else ~is_finite[bad_positions[index]]
            raw_cells[index].append(chunk[index].iloc[is_kept].copy())
        row_count += len(chunk)
        check_table_size(table, row_count, len(indices))
        if row_count > len(rows):
            rows.resize((row_count + len(rows) // 8, len(indices)), refcheck=False)
        rows[row_count - len(chunk) : row_count] = block.T
        row_numbers.append(chunk.index)
    if not row_numbers:
        raise ValueError(f"{table.source_name} has no rows of data.")
    rows.resize((row_count, len(indices)), refcheck=False)
    return rows, row_numbers[0].append(row_numbers[1:]), dict(raw_cells), chunk.tail(_TAIL_ROW_COUNT)


def check_table_size(table: Table, row_count: int, column_count: int) -> None:
    try:
        check_size(row_count, column_count)
    except ValueError as error:
        raise ValueError(
            f"{table.source_name} has {column_count:,} selected columns and at least {row_count:,} rows: {error}"
        ) from None


def _describe_bad_cells(
    table: Table, is_bad: pd.DataFrame, raw_cells: dict[int, list[pd.Series]], time_index: int | None
) -> str:
    examples, hint = [], ""
    for row, position in np.argwhere(is_bad.head(_MAX_REPORTED_CELLS).to_numpy())[:_MAX_REPORTED_CELLS]:
        row_number, index = is_bad.index[row], is_bad.columns[position]
        cell = next(chunk.loc[row_number] for chunk in raw_cells[index] if row_number in chunk.index)
        expected = (
            "a number or a timestamp in the format of the other rows" if index == time_index else "a finite number"
        )
        problem = "the value is missing" if pd.isna(cell) else f"{str(cell).strip()!r} is not {expected}"
        if GROUPED_NUMBER.fullmatch(str(cell).strip()) and index != time_index:
            hint = " To read thousands separators in a text file, set decimal (--decimal) to the other mark."
        examples.append(f"row {row_number}, column {table.format_column(index)}: {problem}")
    cell_count = is_bad.to_numpy().sum()
    total = "1 bad cell" if cell_count == 1 else f"{cell_count:,} bad cells"
    return f"{table.source_name}, {'; '.join(examples)}. Found {total} in total.{hint}"


def _parse_episode_labels(column: pd.Series, decimal: str | None) -> pd.Series:
    """Return labels that compare equal across chunks, whichever dtype pandas inferred for each chunk."""
    numbers = pd.Series(parse_numbers(column, decimal), column.index)
    return numbers.astype(object).fillna(column.astype(str).str.strip()) if numbers.hasnans else numbers


def _check_no_summary_row(table: Table, rows: np.ndarray, row_numbers: pd.Index, tail: pd.DataFrame) -> None:
    """
    Raise if one of the last rows is a spreadsheet's total or average, which would otherwise be read as a state.

    A label such as "mean" is not sufficient, since it may be an ordinary value of a text column.

    :param tail: The last rows before parsing, including the unused columns.
    """
    labels = [
        (row_number, index)
        for index, dtype in tail.dtypes.items()
        if dtype.kind == "O"
        for row_number, cell in tail[index].items()
        if _SUMMARY_LABEL.fullmatch(str(cell).strip()) and row_number in row_numbers
    ]
    for row_number, index in labels:
        position = row_numbers.get_loc(row_number)
        previous_cells = tail[index][tail.index < row_number]
        replaces_value = len(previous_cells) > 0 and all(
            is_number(str(cell).strip()) or is_date(str(cell)) for cell in previous_cells
        )
        if replaces_value or (position > 1 and _is_aggregate(rows[position], rows[:position])):
            raise ValueError(f"{table.source_name}, row {row_number} is a summary of the preceding rows. Remove it.")
    # Without a label, every column must equal its sum. The generator stops at the first one that does not.
    if len(rows) > 4 and all(
        column[-1] != 0 and np.isclose(column[-1], column[:-1].sum(dtype=np.float64), atol=0) for column in rows.T
    ):
        raise ValueError(f"{table.source_name}, row {row_numbers[-1]} is a summary of the preceding rows. Remove it.")


def _is_aggregate(row: np.ndarray, previous_rows: np.ndarray) -> bool:
    """Return whether ``row`` contains the sums or the means of ``previous_rows``, rounded to any number of decimals."""
    sums = previous_rows.sum(axis=0, dtype=np.float64)
    is_sum, is_mean = (
        np.any([np.isclose(row, aggregate.round(decimals), atol=0) for decimals in range(10)], axis=0)
        for aggregate in (sums, sums / len(previous_rows))
    )
    # One sum that exceeds every value of its column is no coincidence.
    return bool((is_sum | is_mean).all() or (is_sum & (np.abs(row) > np.abs(previous_rows).max(axis=0))).any())
