"""Delimited text: detects the dialect, the header and the first data row, and delegates parsing to pandas."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import multimode

import pandas as pd
from pandas.io.common import get_handle

from sb3_latent.data.readers.cell_parsing import is_date, is_missing, is_number, normalize_column_name
from sb3_latent.data.readers.column_selection import Columns, Table, abbreviate, get_column_names
from sb3_latent.data.readers.decimal_detection import detect_decimal, remove_thousands_separators, scan_distinct_cells
from sb3_latent.data.readers.line_splitting import SingleLineRowStream, resolve_quotes, split_line

_SEPARATORS = ("\t", ";", "|", ",", " ")  # by priority: a later one can occur inside the cells of an earlier one
_SAMPLE_LINE_COUNT = 1_000
_SAMPLE_CHARACTER_COUNT = 2**17  # ends a sample of long lines early
_MIN_SAMPLE_LINE_COUNT = 50
_CELLS_PER_CHUNK = 2**18
_NO_DECIMAL_MARK = "\x1f"  # makes pandas leave every non-integer as text

Row = tuple[int, list[str]]  # one-based row number, cells
Header = tuple[str, list[str] | None, list[Row]]  # separator, column names, data rows


@dataclass(frozen=True)
class CsvOptions:
    """Dialect options. ``sep`` and ``decimal`` are detected if None."""

    sep: str | None = None
    decimal: str | None = None
    skiprows: int = 0
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.sep in ("\\t", "tab", "\\s+"):  # shell and pandas spellings
            object.__setattr__(self, "sep", " " if self.sep == "\\s+" else "\t")
        if (self.sep is not None and len(self.sep) != 1) or self.decimal not in (None, ".", ",") or self.skiprows < 0:
            raise ValueError(
                f"sep must be one character, decimal must be '.' or ',', and skiprows must be non-negative, "
                f"got sep={self.sep!r}, decimal={self.decimal!r} and skiprows={self.skiprows!r}."
            )


@dataclass(frozen=True)
class _Layout:
    """
    The position and shape of the data rows.

    :param first_row: One-based line number of the first data row.
    :param cell_count: Modal number of cells in a row, without trailing empty ones.
    :param extra_column_count: Columns parsed past ``column_count``, which absorb trailing separators and reveal rows
        with too many cells.
    """

    sep: str
    first_row: int
    column_count: int
    cell_count: int
    extra_column_count: int


def read_csv(path: Path, requested_columns: Columns, options: CsvOptions) -> Table:
    sample_lines = _read_sample_lines(path, options)
    sample_text = "".join(sample_lines)
    absent_separators = [
        sep for sep in _SEPARATORS if sep not in sample_text and not (sep == " " and "\t" in sample_text)
    ]
    # All absent separators give the same single column, so one of them is enough.
    separators = options.sep or [sep for sep in _SEPARATORS if sep not in absent_separators[1:]]
    rows_by_separator = {sep: _split_lines(sample_lines, sep, options.skiprows) for sep in separators}
    if not any(rows_by_separator.values()):
        raise ValueError(f"{path} has no rows.")
    requested_names = get_column_names(requested_columns)
    header = _find_header_by_names(rows_by_separator, requested_names) if requested_names else None
    sep, header_cells, data_rows = header or _infer_header(path, rows_by_separator)
    first_row, cell_count = data_rows[0][0], _get_modal_cell_count(data_rows)
    first_line = sample_lines[first_row - 1 - options.skiprows]
    names = _align_header(path, header_cells, data_rows, sep, first_line)
    column_count = len(names) if names else cell_count
    extra_column_count = 1 if sep == " " else max(1, first_line.count(sep) + 1 - column_count)
    layout = _Layout(sep, first_row, column_count, cell_count, extra_column_count)
    estimated_row_count = max(len(data_rows), path.stat().st_size // max(map(len, sample_lines)))
    table = Table(
        str(path),
        names,
        column_count,
        iter(()),
        min_row_count=estimated_row_count // 4,
        estimated_row_count=estimated_row_count * 5 // 4,  # the estimate is from the longest line
    )
    used_indices = set(table.find_columns(requested_columns) if len(requested_columns) else range(column_count))
    decimal = options.decimal or detect_decimal(
        path,
        sep,
        used_indices,
        ((number, index, cell) for number, cells in data_rows for index, cell in enumerate(cells)),
        scan_distinct_cells(_read_chunks(path, options, layout, _NO_DECIMAL_MARK), used_indices),
    )
    _report_skipped_rows(
        path,
        [row for row in rows_by_separator[sep] if row[0] < first_row],
        header_cells,
        cell_count,
        header is not None,
    )
    chunks = _read_chunks(path, options, layout, decimal or ".")
    chunks = remove_thousands_separators(chunks, used_indices, decimal or ".", options.decimal is not None)
    return replace(table, chunks=chunks, decimal=decimal)


@contextmanager
def _open_text(path: Path, options: CsvOptions) -> Iterator[io.TextIOWrapper]:
    """Open a file, which may be compressed, with universal newlines, and translate read errors."""
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as handles:
            yield io.TextIOWrapper(handles.handle, options.encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be decoded with encoding={options.encoding!r} ({error}). Set encoding (--encoding), "
            "such as cp1252 or utf-16, or save the file as UTF-8."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is corrupt, or its compression does not match its suffix: {error}") from None


def _read_sample_lines(path: Path, options: CsvOptions) -> list[str]:
    lines, character_count = [], 0
    with _open_text(path, options) as file:
        for line in islice(file, options.skiprows, options.skiprows + _SAMPLE_LINE_COUNT):
            lines.append(line.lstrip("\ufeff").rstrip("\n"))
            character_count += len(line)
            if character_count > _SAMPLE_CHARACTER_COUNT and len(lines) >= _MIN_SAMPLE_LINE_COUNT:
                break
    return lines


def _split_lines(lines: list[str], sep: str, skiprows: int) -> list[Row]:
    """Return the non-blank rows."""

    def split(lines: list[str]) -> list[Row]:
        return [(number, cells) for number, line in enumerate(lines, skiprows + 1) if (cells := split_line(line, sep))]

    rows = split(lines)
    if not any('"' in line for line in lines):
        return rows
    balanced_lines = [line for line in lines if line.count('"') % 2 == 0]
    complete_rows = [row for row in split(balanced_lines) if any(map(is_number, row[1]))]
    resolved_lines = resolve_quotes(lines, sep, _get_modal_cell_count(complete_rows) if complete_rows else 1, iter(()))
    return rows if resolved_lines == lines else split(resolved_lines)


def _report_skipped_rows(
    path: Path, rows: list[Row], header_cells: list[str] | None, cell_count: int, is_header_certain: bool
) -> None:
    """Print the ``rows`` above the data that could be data themselves. A row of units looks like a row of "ERR"."""
    header_row = next((number for number, cells in rows if cells is header_cells), None)
    suspect_rows = [
        f"row {number} {abbreviate(cells)}"
        for number, cells in rows
        if (header_row is not None and number > header_row)
        or (
            any(map(_is_value, cells))
            and (header_row is None or len(cells) >= cell_count)
            and not (number == header_row and is_header_certain)
        )
    ]
    if suspect_rows:
        print(f"{path}: {len(suspect_rows)} of the first rows were not read as data: {', '.join(suspect_rows[:3])}.")


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_missing(cell) or is_date(cell)


def _find_header_by_names(rows_by_separator: dict[str, list[Row]], requested_names: list[str]) -> Header | None:
    """Find the last row that contains ``requested_names`` before the data, since a preamble may list them too."""
    keys = set(map(normalize_column_name, requested_names))
    for sep, rows in rows_by_separator.items():
        names, last_index = None, 0
        for row_index, (_, cells) in enumerate(rows):
            if keys <= set(normalized_cells := list(map(normalize_column_name, cells))):
                names, last_index = cells, max(index for index, cell in enumerate(normalized_cells) if cell in keys)
            elif names and any(map(_is_value, cells)):
                if sep == " " or _get_modal_cell_count(rows[row_index:]) >= last_index:
                    return sep, names, rows[row_index:]
                break
    return None


def _get_modal_cell_count(rows: list[Row]) -> int:
    return max(multimode(len(cells) for _, cells in rows))


def _infer_header(path: Path, rows_by_separator: dict[str, list[Row]]) -> Header:
    """Return the separator, the header and the data rows: numeric rows with the modal cell count, below a text row."""
    numeric_rows = {
        sep: [row for row in rows if any(map(is_number, row[1]))] for sep, rows in rows_by_separator.items()
    }
    if not (max_row_count := max(map(len, numeric_rows.values()))):
        raise ValueError(
            f"{path} has no numbers in its first rows (at most {_SAMPLE_LINE_COUNT:,} are searched). "
            "Check that it has data rows, set sep (--sep), or skip a longer preamble with skiprows (--skiprows)."
        )
    candidates = [sep for sep, rows in numeric_rows.items() if 2 * len(rows) >= max_row_count]
    sep = next((sep for sep in candidates if _get_modal_cell_count(numeric_rows[sep]) > 1), candidates[0])
    rows, column_count = rows_by_separator[sep], _get_modal_cell_count(numeric_rows[sep])
    start = next(index for index, row in enumerate(rows) if len(row[1]) >= column_count and row in numeric_rows[sep])
    text_rows = [cells for _, cells in rows[:start] if not any(map(_is_value, cells))]
    while start and all(_is_value(cell) for cell in rows[start - 1][1] if cell):
        start -= 1  # leading rows with missing values
    previous_cells = rows[start - 1][1] if start else []
    if column_count > 1 and sum(len(cells) >= column_count for cells in text_rows) > 1 + (sep == " "):
        raise ValueError(
            f"{path} has several rows that could be its header, such as "
            f"{abbreviate(text_rows[-2])} and {abbreviate(text_rows[-1])}. "
            "Name the columns (--columns), or set skiprows (--skiprows)."
        )
    if not previous_cells and rows[0][1] == list(map(str, range(column_count))) and column_count > 1:
        return sep, rows[0][1], rows[1:] or rows  # pandas' header for unnamed columns
    return sep, previous_cells if previous_cells and not any(map(_is_value, previous_cells)) else None, rows[start:]


def _align_header(
    path: Path, names: list[str] | None, data_rows: list[Row], sep: str, first_line: str
) -> list[str] | None:
    """Return one name per data column, or raise if the header could be misaligned."""
    if (
        names is None
        or len(names) == (column_count := _get_modal_cell_count(data_rows))
        or (len(names) > column_count and sep != " ")
    ):
        return names
    first_cells = [cells[0] for _, cells in data_rows]
    is_numbered = sep == " " and first_cells == [str(count + 1) for count in range(len(data_rows))]
    if (
        len(names) == column_count - 1
        and (is_numbered or first_line.startswith('"'))
        and len(set(first_cells)) == len(first_cells)
    ):
        return ["", *names]  # R writes no header cell for its row names
    row_number, cells = data_rows[0]
    raise ValueError(
        f"{path}: the header {abbreviate(names)} has {len(names)} names, and row {row_number} has {len(cells)} cells. "
        "Names or dates may contain spaces, or numbers decimal commas. Set sep (--sep), or select the columns by "
        f"index with skiprows={row_number - 1} (--skiprows)."
    )


def _read_chunks(path: Path, options: CsvOptions, layout: _Layout, decimal: str) -> Iterator[pd.DataFrame]:
    """Yield the data rows, indexed by line number. Every line yields a row, is blank, or continues a quoted cell."""
    with _open_text(path, options) as file:
        deque(islice(file, layout.first_row - 1), maxlen=0)
        try:
            for chunk in pd.read_csv(
                SingleLineRowStream(file, layout.sep, layout.cell_count),
                sep=r"\s+" if layout.sep == " " else layout.sep,
                decimal=decimal,
                names=range(layout.column_count + layout.extra_column_count),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                chunksize=max(_SAMPLE_LINE_COUNT, _CELLS_PER_CHUNK // layout.column_count),
            ):
                chunk.index += layout.first_row
                yield _drop_blank_rows(path, chunk, layout)
        except pd.errors.ParserError as error:
            if "out of memory" in str(error):
                raise MemoryError from None
            message = re.sub(r"line (\d+)", lambda match: f"row {int(match[1]) + layout.first_row - 1}", str(error))
            raise ValueError(f"{path} cannot be parsed: {message.strip()}. Check its separators and quotes.") from None


def _drop_blank_rows(path: Path, chunk: pd.DataFrame, layout: _Layout) -> pd.DataFrame:
    """Also raise if a row has too many cells, or too few for whitespace-separated cells to be assigned to columns."""
    column_count = layout.column_count
    if not chunk[column_count - 1].hasnans and not any(chunk[index].count() for index in chunk.columns[column_count:]):
        return chunk
    is_present = chunk.notna().to_numpy()
    is_blank = ~is_present.any(axis=1)
    is_malformed = is_present[:, column_count:].any(axis=1)
    if layout.sep == " ":
        is_malformed |= ~is_present[:, column_count - 1] & ~is_blank
    if is_malformed.any():
        row = is_malformed.argmax()
        cell_count = is_present[row].nonzero()[0][-1] + 1
        raise ValueError(f"{path}, row {chunk.index[row]} has {cell_count} cells, expected {column_count}.")
    return chunk[~is_blank].copy() if is_blank.any() else chunk
