"""Splitting of delimited lines into cells, such that an unbalanced quote never merges rows."""

import csv
import io
import re
from collections.abc import Iterator

import pyarrow.compute as pc

from sb3_latent.data.readers.cell_parsing import is_missing, is_number


class SingleLineRowStream(io.RawIOBase):
    """A view of ``file`` for ``pandas.read_csv``, with ``resolve_quotes`` applied so that each line is one row."""

    def __init__(self, file: io.TextIOWrapper, sep: str, cell_count: int) -> None:
        self._file, self._sep, self._cell_count = file, sep, cell_count
        separators = r" \t" if sep == " " else rf"\x{{{ord(sep):x}}}"
        # Matches every line that ends inside a quoted cell, and few others.
        self._open_quote_pattern = rf'(?m)(^|[{separators}]) *"([^"\n]|"")*$'

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        """Return whole lines in UTF-8, which may exceed ``size`` bytes."""
        # pandas would truncate a cell at a NUL character, which a logger leaves behind when it loses power.
        text = (self._file.read(size) + self._file.readline()).replace("\0", "\ufffd")
        if '"' in text and pc.match_substring_regex(text, self._open_quote_pattern).as_py():
            lines = text.removesuffix("\n").split("\n")
            text = "\n".join(resolve_quotes(lines, self._sep, self._cell_count, self._file)) + "\n"
        return text.encode()


def split_line(line: str, sep: str) -> list[str]:
    """Return the stripped cells, without trailing empty ones. The result is empty for a blank line."""
    cells = [cell.strip() for cell in _split_raw(line, sep)]
    if cells and cells[0].startswith("#") and not is_missing(cells[0]):  # numpy.savetxt's header prefix
        cells = cells[1:] if cells[0] == "#" and sep == " " else [cells[0].lstrip("# ") or "#", *cells[1:]]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def resolve_quotes(lines: list[str], sep: str, cell_count: int, next_lines: Iterator[str]) -> list[str]:
    """
    Return lines of one row each, with every quote closed.

    A quoted cell with line breaks is joined into its first line, and blank lines keep the row numbers. A quote that
    would instead enclose other rows, such as a ditto mark, is escaped.

    :param lines: Lines without their terminators.
    :param cell_count: Number of cells in a complete row.
    :param next_lines: The rest of the file, which is consumed only to complete a cell that starts in ``lines``.
    """
    lines, index = list(lines), 0
    while index < len(lines):
        if (escaped_line := _escape_open_quote(lines[index], sep)) == lines[index]:
            index += 1
        elif (end := _find_closing_line(lines, index, sep, cell_count, next_lines)) is None:
            lines[index] = escaped_line
        else:
            lines[index : end + 1] = [" ".join(lines[index : end + 1])] + [""] * (end - index)
    return lines


def _split_raw(line: str, sep: str) -> list[str]:
    if '"' not in line:
        return line.split(None if sep == " " else sep)
    try:
        return next(csv.reader([line.replace("\t", " ") if sep == " " else line], delimiter=sep, skipinitialspace=True))
    except csv.Error:  # a cell exceeds csv.field_size_limit(): sep is not the separator, or a quote is unbalanced
        return line.rsplit('"', 1) if line.count('"') % 2 else [line.rstrip("\n")]


def _escape_open_quote(line: str, sep: str) -> str:
    """If ``line`` ends inside a quoted cell, make that cell's opening quote literal."""
    if '"' not in line or not (open_cell := _split_raw(line + "\n", sep)[-1]).endswith("\n"):
        return line
    position = len(line) - len(open_cell) - open_cell.count('"')
    return line[:position] + '""""' + line[position + 1 :]


def _find_closing_line(
    lines: list[str], start: int, sep: str, cell_count: int, next_lines: Iterator[str]
) -> int | None:
    """Return the index of the line that closes the cell opened in ``lines[start]``, or None for a stray quote."""
    index, complete_row_count = start, 0
    while index < len(lines):
        cells = split_line(_escape_open_quote(lines[index], sep), sep)
        complete_row_count += len(cells) >= cell_count and any(map(is_number, cells))
        if complete_row_count > 1:
            return None
        if index > start and '"' in (unescaped_line := lines[index].replace('""', "")):
            return index if re.match(rf'[^"]*"\s*({re.escape(sep)}|$)', unescaped_line) else None
        index += 1
        if index == len(lines) and (next_line := next(next_lines, None)) is not None:
            lines.append(next_line.rstrip("\n"))
    return None
