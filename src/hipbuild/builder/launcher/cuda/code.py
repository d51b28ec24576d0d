"""Search the project's own code in a preprocessed file, leaving out library headers."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

# As in `# 12 "file.h" 2`.
_LINE_MARKER = re.compile(r'\n# (\d+) "(.*)"[ \d]*(?=\n)')
# Comments, raw strings, strings and characters, but not the separator in 1'000.
_COMMENT_OR_LITERAL = re.compile(
    r'//(?:\\\n|[^\n])*|/\*.*?\*/|\b(?:u8|[uUL])?R"([^\s(]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'
    r"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'",
    re.DOTALL,
)
# From what `__device__` or `__global__` expands to, up to the opening brace.
_DEVICE_FUNCTION = re.compile(r"\(\((?:device|global)\)\)[^;{}]*\{")
_MACRO = re.compile(r"^#.*", re.MULTILINE)
# The words before a name that is being declared: `static const unsigned`, `Mask&` or `enum {`.
_SPECIFIERS = re.compile(
    r"(?<![\w:])(?:(?!return|else|case)[A-Za-z_][\w:]*(?:&?\s+|\s+&))+$|enum[^;}]*[{,]\s*$"
)
COMMAND_LINE = "<command line>"


class CodeLine(NamedTuple):
    """A file's path and a line number in it."""

    file: str
    line: int


class Declaration(NamedTuple):
    """A declaration's offset in `Code.text`, and its specifiers, such as `static const int`."""

    offset: int
    specifiers: str


def blank_comments_and_literals(text: str) -> str:
    """Replace comments, strings and characters with spaces. Every offset stays the same."""
    return _COMMENT_OR_LITERAL.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def _unescaped(name: str) -> str:
    return os.fsdecode(codecs.escape_decode(os.fsencode(name))[0])


class Code:
    """The project's own part of one preprocessed file, in forms that regexes can search.

    `text` has only the code, `with_macros` also has macro definitions, and `with_strings` also has
    string literals. An offset means the same position in all three.
    """

    def __init__(self, preprocessed: str, is_own: Callable[[str], bool]) -> None:
        """Parse the output of `-E -dD`. `is_own` says whether a path is one of the project's."""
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
        self._declarations: dict[str, list[Declaration]] = {}

    def place_of(self, match: re.Match[str]) -> CodeLine:
        """Return the file and line of a regex match in `text`, `with_macros` or `with_strings`."""
        return self.places[self.with_strings.count("\n", 0, match.start())]

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each project file before preprocessing, without comments and strings."""
        files = dict.fromkeys(place.file for place in self.places)
        return {
            file: blank_comments_and_literals(os.fsdecode(Path(file).read_bytes()))
            for file in files
            if Path(file).is_file()
        }

    def defines(self, name: str) -> bool:
        """Return whether the project has a function, type or macro called `name`."""
        declarations = (
            rf"\btypedef\b[^;]*\b{name}\s*;|#define {name}\b"
            rf"|\b(?:struct|class|using|namespace)\s+{name}\s*(?:[={{;]|:(?!:))"
        )
        return self.has_function(name) or bool(re.search(declarations, self.with_macros))

    def has_function(self, name: str) -> bool:
        """Return whether the project has a device function, a kernel or a lambda called `name`."""
        declarations = (
            rf"\(\((?:device|global)\)\)(?:[^;{{}}=]|==)*\b{name}\s*\(|auto {name}\s*=\s*\["
        )
        return bool(re.search(declarations, self.text))

    def declaration(self, name: str, position: int) -> Declaration | None:
        """Return the last declaration of `name` before an offset. Scopes are ignored."""
        if name not in self._declarations:
            # The pattern starts with the name, and not with \b, to be searched for quickly.
            uses = (use.start() for use in re.finditer(rf"{name}\b(?<!\w{name})", self.text))
            self._declarations[name] = [
                Declaration(use, words[0])
                for use in uses
                if (words := _SPECIFIERS.search(self.text, max(use - 60, 0), use))
            ]
        earlier = [each for each in self._declarations[name] if each.offset < position]
        return earlier[-1] if earlier else None

    def type_of(self, name: str, position: int) -> str:
        """Return source text that shows the type of the variable `name`, or "" if it is unknown.

        This is its declared type, the definition of that type's alias, or for `auto` its
        initializer.
        """
        if not (declaration := self.declaration(name, position)):
            return ""
        words = declaration.specifiers.replace("&", " ").split()
        if "auto" in words:
            return self.text[declaration.offset : self.text.find(";", declaration.offset)]
        alias = re.escape(words[-1].rpartition(":")[2])
        aliased = re.search(rf"using {alias}\s*=[^;]*|typedef [^;]*\b{alias}\s*;", self.text)
        return aliased[0] if aliased else declaration.specifiers

    def arguments(self, call: re.Match[str]) -> list[str]:
        """Return the arguments of a call or template, given a match that ends at its `(` or `<`."""
        is_template = call[0].endswith("<")
        opening, closing = ("([{<", ")]}>") if is_template else ("([{", ")]}")
        arguments, depth, start = [], 0, call.end()
        # A cast is one token, so that its angle brackets are not counted.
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
        """Return the range of offsets from `start` to the closing brace of the enclosing block."""
        depth = 1
        for brace in re.compile("[{}]").finditer(self.text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return range(start, brace.start())
        return range(start, len(self.text))
