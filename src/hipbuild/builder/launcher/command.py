"""Parse a compiler's arguments, including response files, and group them by purpose."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher import flags

# Unlike a shell, compilers let a backslash escape any character, also within quotes.
_PIECE = r"""\\([^\n\r])|"((?:\\.|[^"\\])+)"|'((?:\\.|[^'\\])+)'|([^\s\\"'\0\ufeff])"""
_ARGUMENT = re.compile(rf"(?:{_PIECE})+", re.ASCII)


class SourceFile(NamedTuple):
    """A file that a command compiles."""

    path: str
    language: str
    has_explicit_language: bool
    """Whether -x set the language. Otherwise the driver decides: g++ compiles .c files as C++."""

    @property
    def arguments(self) -> list[str]:
        """The arguments that pass this file to a compiler."""
        return ["-x", self.language, self.path] if self.has_explicit_language else [self.path]


class Command:
    """The parsed arguments of one compiler invocation."""

    def __init__(self, arguments: Iterable[str]) -> None:
        self.arguments = list(arguments)
        self.compiling: list[str] = []
        """The flags that every pass gets."""
        self.bundling: list[str] = []
        """The target and compression flags, which affect the bundle but no single pass."""
        self.linking: list[str | SourceFile] = []
        """The arguments for the link step, in their original order and without -x."""
        self.sources: list[SourceFile] = []
        self.options: dict[str, list[str]] = {}
        """The values of -c, -o, -v, --cuda-host-only and the depfile options."""
        self.unknown: list[str] = []
        """The arguments that the launcher does not understand."""
        self._language: str | None = None
        remaining = iter(self.arguments)
        for argument in remaining:
            self._parse("-include" if argument == "--include" else argument, remaining)

    @property
    def links(self) -> bool:
        """Whether the command also links, because it has no -c."""
        return "-c" not in self.options

    @property
    def is_host_only(self) -> bool:
        """Whether the command skips the device passes, as CMake's compiler checks do."""
        return "--cuda-host-only" in self.options

    @property
    def output(self) -> str:
        """The value of -o, or else the default object file of the first source."""
        stem = self.sources[0].path.rpartition("/")[2].rpartition(".")[0]
        return self.options.get("-o", [f"{stem}.o"])[-1]

    @property
    def depfile(self) -> str | None:
        """The path of the dependency file to write, if the command asks for one."""
        if "-MD" not in self.options and "-MMD" not in self.options:
            return None
        default = re.sub(r"(\.[^./]*)?$", ".d", self.output, count=1)
        return self.options.get("-MF", [default])[-1]

    @property
    def hip_sources(self) -> list[SourceFile]:
        """The sources that are compiled as HIP."""
        return [source for source in self.sources if source.language == "hip"]

    @property
    def reason_not_to_split(self) -> str | None:
        """Why the launcher must run this command as it is, or None if it can split and cache it."""
        if self.unknown:
            return self.unknown[0]
        if not self.sources or (len(self.sources) > 1 and not self.links):
            return "expected exactly one source file"
        if self.hip_sources and all("compress" in argument for argument in self.bundling):
            return "no target"
        if self.hip_sources and "-fopenmp" in self.compiling:  # OpenMP may offload code too.
            return "-fopenmp"
        if self.links and self.depfile:
            return "a depfile while linking"
        if self.links and (self.is_host_only or "-v" in self.options):
            return "--cuda-host-only" if self.is_host_only else "-v"
        if self.output == "-" or self.output.startswith("/dev/"):
            return "no object file"
        return None

    def _parse(self, argument: str, remaining: Iterator[str]) -> None:
        if argument.startswith("-x"):
            language = argument[2:] or next(remaining, "")
            self._language = None if language == "none" else language
        elif argument in ("-c", "-v", "--cuda-host-only", "-MD", "-MMD", "-MP"):
            self.options[argument] = []
        elif match := re.fullmatch(r"(-o(?!bj|ffload|pt)|-M[FTQ])(.*)", argument, re.DOTALL):
            value = match[2] or next(remaining, "-")
            self.options.setdefault(match[1], []).append(value)
        elif argument in ("-D", "-U", "-I"):
            self._add_flag(argument + next(remaining, ""))
        elif argument in flags.COMPILING_WITH_VALUE:
            value = next(remaining, "")
            is_known = re.fullmatch(flags.COMPILING_WITH_VALUE[argument], value, re.DOTALL)
            (self.compiling if is_known else self.unknown).extend((argument, value))
            self.linking += (argument, value)
        elif argument in flags.LINKING_WITH_VALUE:
            self.linking += (argument, next(remaining, ""))
        elif argument.startswith(("-", "@")):
            self._add_flag(argument)
        else:
            self._add_file(argument)

    def _add_flag(self, argument: str) -> None:
        self.linking.append(argument)
        if flags.BUNDLING.fullmatch(argument):
            self.bundling.append(argument)
        elif flags.COMPILING.fullmatch(argument):
            self.compiling.append(argument)
        elif not flags.LINKING.fullmatch(argument):
            self.unknown.append(argument)

    def _add_file(self, argument: str) -> None:
        language = self._language or flags.LANGUAGE_OF_SUFFIX.get(argument.rpartition(".")[2])
        if language in ("c", "c++", "hip") and os.access(argument, os.R_OK):
            source = SourceFile(argument, language, bool(self._language))
            self.sources.append(source)
            self.linking.append(source)
        elif not language and flags.LINKING.fullmatch(argument):
            self.linking.append(argument)
        else:
            self.unknown.append(argument)


def expand_response_files(arguments: Sequence[str]) -> Iterator[str]:
    """Yield `arguments`, with each @FILE replaced by the arguments in that file.

    An @FILE is left as it is if the file is missing, is nested in another response file, or uses
    syntax that compilers parse differently.
    """
    for argument in arguments:
        if not (argument.startswith("@") and Path(argument[1:]).is_file()):
            yield argument
            continue
        text = os.fsdecode(Path(argument[1:]).read_bytes())
        if _ARGUMENT.sub("", text).strip():
            yield argument
        else:
            yield from (_unquoted(match[0]) for match in _ARGUMENT.finditer(text))


def _unquoted(argument: str) -> str:
    pieces = re.findall(_PIECE, argument, re.ASCII)
    return "".join(
        escaped + re.sub(r"\\(.)", r"\1", double + single) + plain
        for escaped, double, single, plain in pieces
    )
