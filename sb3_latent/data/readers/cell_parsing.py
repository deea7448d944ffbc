"""Classification of table cells, and parsing of the numbers in them."""

import re

import numpy as np
import pandas as pd

GROUP_SEPARATORS = " \u00a0\u202f'"  # thousands separators that are never a decimal mark
_NUMBER = re.compile(
    r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|true|false"
    r"|[-+−]?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?)"  # with thousands separators
    rf"|[-+−]?[1-9]\d{{0,2}}([{GROUP_SEPARATORS[1:]}]\d{{3}})+([.,]\d+)?",  # a plain space may separate cells
    re.IGNORECASE,
)
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|na|n/a|#n/a|null|none", re.IGNORECASE)
_DATE_OR_TIME = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d:\d\d|\d[- ][a-z]{3,9}\.?[- ,]+\d|\d{8}T\d", re.IGNORECASE
)
# The mark in such a number is either a decimal mark or a thousands separator.
GROUPED_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    return _DATE_OR_TIME.search(cell) is not None


def normalize_column_name(name: str) -> str:
    return " ".join(name.casefold().split())


def parse_numbers(column: pd.Series, decimal: str | None) -> np.ndarray:
    """
    Return a column as float64, with NaN for each cell that is not a number.

    :param decimal: Decimal mark. If None, both marks are accepted, except a comma that could separate thousands.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    text = column.astype(str).str.strip().str.lower().str.replace("−", "-").replace({"true": "1", "false": "0"})
    if decimal != ".":
        is_ambiguous = (
            text.str.contains(".", regex=False)
            if decimal
            else text.str.fullmatch(GROUPED_NUMBER.pattern.replace(".,", ","))
        )
        text = text.mask(is_ambiguous.fillna(False).astype(bool)).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
