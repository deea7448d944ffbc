"""Detection of the decimal mark in delimited text, and removal of thousands separators."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pandas as pd

from sb3_latent.data.readers.cell_parsing import GROUP_SEPARATORS, GROUPED_NUMBER, is_number

Cell = tuple[int, int, str]  # row number, column index, text

_SUFFICIENT_VOTE_COUNT = 200


def detect_decimal(
    path: Path, sep: str, used_indices: Collection[int], sample_cells: Iterable[Cell], all_cells: Iterable[Cell]
) -> str | None:
    """
    Return the decimal mark of the columns at ``used_indices``, or None if they contain only integers.

    A number such as 0.25 is a vote for its mark. One such as 1.579 is not, since the mark may separate thousands.

    :param all_cells: A lazy scan of the whole file, consumed only if ``sample_cells`` has no votes.
    """
    votes, unused_votes = Counter[str](), Counter[str]()
    examples: dict[tuple[str, int], tuple[int, str]] = {}  # by mark, which is "" for an integer, and column index
    for cells, sufficient_count in ((sample_cells, _SUFFICIENT_VOTE_COUNT), (all_cells, 1)):
        for row_number, index, cell in cells:
            if not is_number(cell):
                continue
            mark = _get_last_mark(cell)
            if mark and not GROUPED_NUMBER.fullmatch(cell):
                decimal = mark if cell.count(mark) == 1 else _get_other_mark(mark)
                (votes if index in used_indices else unused_votes)[decimal] += 1
            elif index in used_indices:
                examples.setdefault((mark, index), (row_number, cell))
            if votes.total() >= sufficient_count:
                break
        if votes:
            return votes.most_common(1)[0][0]
        # Locales that write 1.579 for 1579 separate cells with something other than a comma.
        if (has_decimal_points := unused_votes["."] > unused_votes[","]) or sep == ",":
            break
    for (mark, index), (row_number, cell) in examples.items():
        is_point_suspect = not has_decimal_points and (("", index) in examples or sep == ";" or "," in unused_votes)
        if mark == "," or (mark == "." and is_point_suspect):
            raise ValueError(
                f"{path}, row {row_number}: the {mark!r} in {cell!r} is either a decimal mark or a thousands "
                f"separator. Set decimal={mark!r} (--decimal {mark}) to read {cell.replace(',', '.')}, or "
                f"decimal={_get_other_mark(mark)!r} to read {cell.replace(mark, '')}."
            )
    return "." if any(mark for mark, _ in examples) else None


def scan_distinct_cells(chunks: Iterable[pd.DataFrame], indices: Collection[int]) -> Iterator[Cell]:
    """
    Yield one cell of each digit pattern in each chunk and column.

    :param chunks: Parsed such that a column is numeric only if it contains no decimal mark.
    """
    for chunk in chunks:
        for index in indices:
            column = chunk[index].dropna()
            text = (column.head(1).map("{:.0f}".format) if column.dtype.kind in "iuf" else column).astype("string")
            for row_number, cell in text[~text.str.replace("[1-9]", "1", regex=True).duplicated()].items():
                yield row_number, index, cell.strip()


def remove_thousands_separators(
    chunks: Iterable[pd.DataFrame], indices: Collection[int], decimal: str, is_explicit: bool
) -> Iterator[pd.DataFrame]:
    """
    Remove spaces, apostrophes and the mark that is not ``decimal`` where they separate groups of three digits.

    :param is_explicit: Whether the user set ``decimal``. If not, a number such as 1.579 stays a bad cell, since its
        column may have another decimal mark than the rest of the file.
    """
    mark, fraction = re.escape(_get_other_mark(decimal)), rf"(?:{re.escape(decimal)}\d+)"
    group = rf"(?:{mark}\d{{3}})"
    marked_groups = f"{group}+{fraction}?" if is_explicit else f"{group}+{fraction}|{group}{{2,}}"
    spaced_groups = rf"(?:[{GROUP_SEPARATORS}]\d{{3}})+{fraction}?"
    pattern = rf"\s*[-+−]?[1-9]\d{{0,2}}(?:{marked_groups}|{spaced_groups})\s*"
    for chunk in chunks:
        for index, dtype in chunk.dtypes.items():
            if dtype.kind == "O" and index in indices:
                text = chunk[index].astype("string")
                if (is_grouped := text.str.fullmatch(pattern, na=False)).any():
                    chunk[index] = text.mask(
                        is_grouped, text.str.replace(f"[{mark}{GROUP_SEPARATORS}]", "", regex=True)
                    )
        yield chunk


def _get_last_mark(number: str) -> str:
    return next((character for character in reversed(number) if character in ".,"), "")


def _get_other_mark(mark: str) -> str:
    return "," if mark == "." else "."
