"""A compiler's arguments, with those in response files, sorted by what they are for."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher import flags

# Unlike a shell, compilers let a backslash escape any character, also within quotes.
_PIECE = r"""\\([^\n\r])|"((?:\\.|[^"\\])+)"|'((?:\\.|[^'\\])+)'|([^\s\\"'\0\ufeff])"""
_WORD = re.compile(rf"(?:{_PIECE})+", re.ASCII)


class SourceFile(NamedTuple):
    """A file that a command compiles."""

    path: str
    language: str
    is_stated: bool
    """Whether -x gave the language. Else g++, for one, takes a .c file for C++."""

    @property
    def words(self) -> list[str]:
        """The arguments that name it to a compiler."""
        return ["-x", self.language, self.path] if self.is_stated else [self.path]


class Command:
    """One call of a compiler."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self.compiling: list[str] = []
        self.bundling: list[str] = []
        """The targets, and whether to compress. No pass depends on them."""
        self.linking: list[str | SourceFile] = []
        """All but -x, in order."""
        self.sources: list[SourceFile] = []
        self.options: dict[str, list[str]] = {}
        """-c, -o, -v, --cuda-host-only, and those for a depfile."""
        self.unknown: list[str] = []
        self._language: str | None = None
        remaining = iter(self.words)
        for word in remaining:
            self._take("-include" if word == "--include" else word, remaining)

    @property
    def links(self) -> bool:
        """Whether it links, and does not only compile."""
        return "-c" not in self.options

    @property
    def is_host_only(self) -> bool:
        """Whether it leaves out the device's passes, as CMake's trials do."""
        return "--cuda-host-only" in self.options

    @property
    def output(self) -> str:
        """The file that -o names, or else the first source's object file."""
        stem = self.sources[0].path.rpartition("/")[2].rpartition(".")[0]
        return self.options.get("-o", [f"{stem}.o"])[-1]

    @property
    def depfile(self) -> str | None:
        """The depfile that it asks for, if any."""
        beside = re.sub(r"(\.[^./]*)?$", ".d", self.output, count=1)
        return self.options.get("-MF", [beside])[-1] if {"-MD", "-MMD"} & {*self.options} else None

    @property
    def hip_sources(self) -> list[SourceFile]:
        """Those of its sources that are HIP."""
        return [source for source in self.sources if source.language == "hip"]

    @property
    def obstacle(self) -> str | None:
        """Return why it must be run as it is, or None if its passes can be run one by one."""
        if self.unknown:
            return self.unknown[0]
        if not self.sources or (len(self.sources) > 1 and not self.links):
            return "not one source"
        if self.hip_sources and all("compress" in word for word in self.bundling):
            return "no target"
        if self.hip_sources and "-fopenmp" in self.compiling:  # It may offload too.
            return "-fopenmp"
        if self.links and self.depfile:
            return "a depfile while linking"
        if self.links and (self.is_host_only or "-v" in self.options):
            return "--cuda-host-only" if self.is_host_only else "-v"
        if self.output == "-" or self.output.startswith("/dev/"):
            return "no object file"
        return None

    def _take(self, word: str, remaining: Iterator[str]) -> None:
        if word.startswith("-x"):
            language = word[2:] or next(remaining, "")
            self._language = None if language == "none" else language
        elif word in ("-c", "-v", "--cuda-host-only", "-MD", "-MMD", "-MP"):
            self.options[word] = []
        elif found := re.fullmatch(r"(-o(?!bj|ffload|pt)|-M[FTQ])(.*)", word, re.DOTALL):
            value = found[2] or next(remaining, "-")
            self.options.setdefault(found[1], []).append(value)
        elif word in ("-D", "-U", "-I"):
            self._take_flag(word + next(remaining, ""))
        elif word in flags.COMPILING_WITH_VALUE:
            value = next(remaining, "")
            is_known = re.fullmatch(flags.COMPILING_WITH_VALUE[word], value, re.DOTALL)
            (self.compiling if is_known else self.unknown).extend((word, value))
            self.linking += (word, value)
        elif word in flags.LINKING_WITH_VALUE:
            self.linking += (word, next(remaining, ""))
        elif word.startswith(("-", "@")):
            self._take_flag(word)
        else:
            self._take_file(word)

    def _take_flag(self, word: str) -> None:
        self.linking.append(word)
        if flags.BUNDLING.fullmatch(word):
            self.bundling.append(word)
        elif flags.COMPILING.fullmatch(word):
            self.compiling.append(word)
        elif not flags.LINKING.fullmatch(word):
            self.unknown.append(word)

    def _take_file(self, word: str) -> None:
        language = self._language or flags.LANGUAGE_OF_SUFFIX.get(word.rpartition(".")[2])
        if language in ("c", "c++", "hip") and os.access(word, os.R_OK):
            source = SourceFile(word, language, bool(self._language))
            self.sources.append(source)
            self.linking.append(source)
        elif not language and flags.LINKING.fullmatch(word):
            self.linking.append(word)
        else:
            self.unknown.append(word)


def expand_response_files(words: Sequence[str]) -> Iterator[str]:
    """Yield `words` with each response file's arguments in its place.

    One that is missing, named by another, or written in a way that compilers differ on stays.
    """
    for word in words:
        if not (word.startswith("@") and Path(word[1:]).is_file()):
            yield word
            continue
        text = os.fsdecode(Path(word[1:]).read_bytes())
        if _WORD.sub("", text).strip():
            yield word
        else:
            yield from (_unquoted(found[0]) for found in _WORD.finditer(text))


def _unquoted(word: str) -> str:
    pieces = re.findall(_PIECE, word, re.ASCII)
    return "".join(
        escaped + re.sub(r"\\(.)", r"\1", double + single) + plain
        for escaped, double, single, plain in pieces
    )
