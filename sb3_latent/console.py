"""Output to a stdout whose encoding lacks some characters, such as cp1252."""

import sys
from contextlib import redirect_stdout
from typing import Any, TextIO

_ASCII_EQUIVALENTS = {"≥": ">=", "≤": "<="}


class _EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write("".join(map(self._escape_character, text)))
        return len(text)

    def _escape_character(self, character: str) -> str:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"  # an in-memory stream has no encoding
        escaped = character.encode(encoding, "backslashreplace").decode(encoding)
        return character if escaped == character else _ASCII_EQUIVALENTS.get(character, escaped)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def escape_unencodable_output() -> redirect_stdout:
    """Return a context in which characters that ``sys.stdout`` cannot encode are printed as ASCII text."""
    return redirect_stdout(sys.stdout and _EscapingStream(sys.stdout))  # type: ignore[type-var]
