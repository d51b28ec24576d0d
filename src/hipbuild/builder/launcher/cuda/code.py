"""The project's own code in one compile, after preprocessing."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

_LINE_MARKER = re.compile(r'\n# (\d+) "(.*)"[ \d]*(?=\n)')
_COMMENT_OR_LITERAL = re.compile(
    r'//(?:\\\n|[^\n])*|/\*.*?\*/|\b(?:u8|[uUL])?R"([^\s(]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'
    r"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'",
    re.DOTALL,
)
_DEVICE_FUNCTION = re.compile(r"\(\((?:device|global)\)\)[^;{}]*\{")
_MACRO = re.compile(r"^#.*", re.MULTILINE)
COMMAND_LINE = "<command line>"


class CodeLine(NamedTuple):
    """A line of a file."""

    file: str
    line: int


def blank_comments_and_literals(text: str) -> str:
    """Replace comments, strings and characters with spaces. Every offset stays the same."""
    return _COMMENT_OR_LITERAL.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def _unescaped(name: str) -> str:
    return os.fsdecode(codecs.escape_decode(os.fsencode(name))[0])


class Code:
    """The lines that come from the project's files, with macros expanded and strings blanked."""

    def __init__(self, preprocessed: str, is_own: Callable[[str], bool]) -> None:
        """`preprocessed` is the output of `-E -dD`."""
        self.places: list[CodeLine] = []
        lines: list[str] = []
        pieces = _LINE_MARKER.split(f"\n{preprocessed}")
        paths = {name: _unescaped(name) for name in {*pieces[2::3]}}
        own = {name for name, path in paths.items() if path == COMMAND_LINE or is_own(path)}
        outside = []
        for first, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            if name not in own:
                outside.append(text)
                continue
            for number, line in enumerate(text.split("\n")[1:], int(first)):
                if line.strip():
                    self.places.append(CodeLine(paths[name], number))
                    lines.append(line)
        self.outside = "".join(outside)
        """The text of the libraries' headers."""
        self.with_strings = "\n".join(lines)
        self.with_macros = blank_comments_and_literals(self.with_strings)
        """The code, and the definitions of the project's macros."""
        self.text = _MACRO.sub(lambda found: " " * len(found[0]), self.with_macros)
        self.names = set(re.findall(r"[A-Za-z_]\w*", self.text))

    def place_of(self, match: re.Match[str]) -> CodeLine:
        """Return where a match in any of the three texts starts."""
        return self.places[self.with_strings.count("\n", 0, match.start())]

    def sources(self) -> Iterator[tuple[str, str]]:
        """Yield each file with its text before preprocessing, without comments and strings."""
        for file in dict.fromkeys(place.file for place in self.places):
            if Path(file).is_file():
                yield file, blank_comments_and_literals(os.fsdecode(Path(file).read_bytes()))

    def defines(self, name: str) -> bool:
        """Return whether the project has a device function, type or macro called `name`."""
        declarations = (
            rf"\(\(device\)\)[^;{{}}=]*\b{name}\s*\(|\btypedef\b[^;]*\b{name}\s*;"
            rf"|\b(?:struct|class|using|namespace)\s+{name}\s*[={{;]|#define {name}\b"
        )
        return bool(re.search(declarations, self.with_macros))

    def arguments(self, call: re.Match[str]) -> list[str]:
        """Return the arguments that follow `call`, which ends with an opening bracket."""
        is_template = call[0].endswith("<")
        opening, closing = ("([{<", ")]}>") if is_template else ("([{", ")]}")
        arguments, depth, start = [], 0, call.end()
        for found in re.compile(r"\w+_cast\s*<[^<>]*>|[][(){}<>,]").finditer(self.text, start):
            depth += (found[0] in opening) - (found[0] in closing)
            if depth < 0 or (depth == 0 and found[0] == ","):
                arguments.append(self.text[start : found.start()].strip())
                start = found.end()
            if depth < 0:
                break
        return arguments or [""]

    def device_functions(self) -> Iterator[range]:
        """Yield the offsets of the body of each kernel and each device-only function."""
        for function in _DEVICE_FUNCTION.finditer(self.text):
            start = max(self.text.rfind(end, 0, function.start()) for end in ";{}") + 1
            if not re.search(r"\(\(host\)\)|\bconstexpr\b", self.text[start : function.end()]):
                yield self.rest_of_block(function.end())

    def rest_of_block(self, start: int) -> range:
        """Return the offsets from `start` to the brace that closes the block around it."""
        depth = 1
        for brace in re.compile("[{}]").finditer(self.text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return range(start, brace.start())
        return range(start, len(self.text))
