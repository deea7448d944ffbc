"""Markdown formatting that the reports share."""

import re

Row = dict[str, str]


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax in user-supplied ``text``."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))


def format_table(rows: list[Row]) -> str:
    """Return a table whose headings are the keys of the first row."""
    cells = [list(rows[0]), *([row.get(heading, "") for heading in rows[0]] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
