"""Column selection for ``columns=None``: every numeric column, or an error if that is ambiguous."""

import re
import warnings
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from sb3_latent.data.readers.cell_parsing import is_date, is_missing, parse_numbers
from sb3_latent.data.readers.column_selection import Table, check_table_size

_CLOCK_NAME = re.compile(r"\b(time(stamp|steps?)?|date|elapsed|epoch|clock|steps?|index|sample|episode|run|unnamed)\b")


def infer_channel_columns(table: Table) -> tuple[Table, list[int]]:
    """Return the table with its chunk iterator rewound, and the indices of its numeric columns."""
    first_chunk = next(filter(len, table.chunks), None)
    if first_chunk is None:
        raise ValueError(f"{table.source_name} has no rows of data.")
    indices = [index for index in range(table.column_count) if not _is_text_column(first_chunk[index], table)]
    check_table_size(table, len(first_chunk), len(indices))
    if reason := _find_ambiguity_reason(table, first_chunk, indices):
        raise ValueError(
            f"{table.source_name}: {reason}. {table.describe_columns()}. "
            "Select the channels with columns (--columns), by name or by index."
        )
    text_indices = sorted(set(range(table.column_count)) - set(indices))
    if excluded_labels := [table.format_column(index) for index in text_indices if first_chunk[index].notna().any()]:
        warnings.warn(
            f"{table.source_name}: excluded the text and date columns {', '.join(excluded_labels)}.", stacklevel=4
        )
    return replace(table, chunks=chain([first_chunk], table.chunks)), indices


def _is_text_column(column: pd.Series, table: Table) -> bool:
    """A column in which any cell starts with a number is numeric, possibly with bad cells."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    cells = [cell for cell in column.dropna().astype(str).str.strip()[:1000] if cell and not is_missing(cell)]
    numeric_prefix = re.compile(r"[^\w]{0,2}\s?\d|(true|false)$", re.IGNORECASE)
    return bool(cells) and all(is_date(cell) or not numeric_prefix.match(cell) for cell in cells)


def _find_ambiguity_reason(table: Table, first_chunk: pd.DataFrame, indices: list[int]) -> str | None:
    if not indices:
        return "the table has only text and date columns"
    if len(indices) > max(len(first_chunk), 8) and not table.names:
        return (
            f"the table has {len(first_chunk)} rows and {len(indices)} columns and may be transposed; "
            "expected shape (steps, channels)"
        )
    values = [parse_numbers(first_chunk[index], table.decimal) for index in indices]
    for index, column in zip(indices, values, strict=True):
        name = table.names[index] if table.names else None
        if name is not None and (not name or _CLOCK_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower())):
            return f"column {table.format_column(index)} is named like a clock or a counter"
        if _is_counter(column):
            return f"column {table.format_column(index)} increases like a clock or a counter"
    first_row = np.array([column[0] for column in values])
    if (
        not table.names
        and len(first_chunk) > 1
        and (first_row % 1 == 0).all()
        and np.ptp(first_row) > 0
        and np.mean([column[1:] % 1 == 0 for column in values]) < 0.5
    ):
        return f"the first row, {first_row.astype(int).tolist()}, may be a header of numeric tag names"
    return None


def _is_counter(column: np.ndarray) -> bool:
    """Return whether a column increases except at resets, which are rarer and larger than its increments."""
    steps = np.diff(column[np.isfinite(column)])
    is_increment, is_decrement = steps > 0, steps < 0
    if np.count_nonzero(is_increment) <= 4 * np.count_nonzero(is_decrement) or len(steps) < 2:
        return False
    if not is_decrement.any():
        return len(steps) >= 5 or np.allclose(steps, steps[0])
    return np.median(-steps[is_decrement]) > 3 * np.median(steps[is_increment])
