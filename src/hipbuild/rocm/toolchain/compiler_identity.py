"""Identify a host compiler by what it does, independently of where it is installed.

`--version` is not enough, because wrapper scripts and spec files do not change its output. With
`-###`, a compiler prints the commands that it would run, including flags from those sources.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.programs import script_identity
from hipbuild.base.records import digest_of
from hipbuild.base.value_cache import ValueCache

# -save-temps gives the intermediate files fixed names.
_DRY_RUN_ARGUMENTS = ("-###", "-save-temps", os.devnull, "-o", "probe")
_CONFIGURATION = re.compile(r"^(?:Reading specs from|Configuration file:) (.+)$", re.MULTILINE)
_SEARCHED_FOR_PROGRAMS = re.compile(r"^COMPILER_PATH=(.*)$", re.MULTILINE)
_FLAG_AND_PATH = re.compile(r"(-[ILBT]|-[\w-]+=|)(/.*)")
# GCC's PREFIX/libexec/gcc/MACHINE/VERSION/cc1plus, and clang's PREFIX/lib/clang/VERSION.
_COMPILER_INTERNAL_PATH = re.compile(
    r"(.+)/lib\w*/(gcc/[^/]+/[^/]+/(cc1|crtbegin)[^/]*|clang/[^/]+)"
)
_INCLUDE_DIR_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_HEADER_FLAGS = ("-include", "-imacros")
_SYSTEM_DIRS = ("/usr", "/lib", "/lib64", "/bin", "/dev")


@dataclass(frozen=True)
class CompilerFacts:
    """Properties of a host compiler, read from the commands that it prints with `-###`."""

    identity: str
    program_dirs: list[str]
    """The directories that the compiler searches for binutils before PATH."""
    links_pie: bool
    """Whether the compiler links position-independent executables by default."""


def ask_compiler(
    compiler: Path, language: str, environment: Mapping[str, str], value_cache: ValueCache | None
) -> CompilerFacts:
    """Describe a compiler from the commands that it would run to build a program (`-###`).

    The result is not cached: if a wrapper script calls another script, no modification time that
    hipbuild knows of would reveal a change to the inner script.
    """
    command = (str(compiler), "-x", language, *_DRY_RUN_ARGUMENTS)
    output = process.run(command, cwd=Path("/"), env=environment).stderr
    commands = [_split_command(line) for line in output.splitlines() if re.match(r' ["/\w]', line)]
    paths = _Paths(_standard_dirs(commands), value_cache)
    described = [
        script_identity(compiler),
        [list(paths.describe_command(arguments)) for arguments in commands],
        [paths.content_of(Path(file)) for file in _CONFIGURATION.findall(output)],
    ]
    searched = ":".join(_SEARCHED_FOR_PROGRAMS.findall(output))
    return CompilerFacts(
        identity=digest_of(ascii(described))[:16],
        program_dirs=[directory for directory in searched.split(":") if directory],
        links_pie=any("-pie" in arguments for arguments in commands),
    )


def _is_readable_file(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def _split_command(line: str) -> list[str]:
    """Split a command that `-###` printed into arguments. shlex is too slow for this."""
    arguments = re.findall(r'"(?:\\.|[^"\\])*"|\S+', line)
    return [re.sub(r"\\(.)", r"\1", argument.strip('"')) for argument in arguments]


def _standard_dirs(commands: list[list[str]]) -> tuple[str, ...]:
    """Return the system directories, plus the compiler's install prefix as seen in `commands`.

    Files in these directories are not hashed, because the compiler's version identifies them.
    """
    paths = [
        os.path.normpath(argument) for argument in chain(*commands) if argument.startswith("/")
    ]
    prefixes = [found[1] for found in map(_COMPILER_INTERNAL_PATH.fullmatch, paths) if found]
    return tuple(f"{directory}/" for directory in (*_SYSTEM_DIRS, *prefixes))


@dataclass(frozen=True)
class _Paths:
    """Rewrites compiler commands to be location-independent, by replacing paths with digests."""

    standard_dirs: tuple[str, ...]
    value_cache: ValueCache | None

    def describe_command(self, arguments: list[str]) -> Iterator[object]:
        for before, argument in zip(["", *arguments], arguments, strict=False):
            found = _FLAG_AND_PATH.fullmatch(argument)
            if argument == "-iprefix" or before == "-iprefix":  # A relocated GCC adds this.
                continue
            if not found or before == "-D":
                yield argument
            elif described := self._describe(found[1] or before, os.path.normpath(found[2])):
                yield found[1], described

    def _describe(self, flag: str, path: str) -> object:
        is_standard = f"{path}/".startswith(self.standard_dirs)
        if flag in _HEADER_FLAGS or (not is_standard and _is_readable_file(Path(path))):
            return script_identity(Path(path)) or self.content_of(Path(path))
        if flag in _INCLUDE_DIR_FLAGS:
            return path if is_standard else self._headers_in(Path(path))
        if not is_standard:
            return path
        is_file = flag != "-L" and _is_readable_file(Path(path))
        return Path(path).name if is_file else None

    def _headers_in(self, directory: Path) -> str:
        found = sorted(files.files_below(directory))
        return ascii([(str(path.relative_to(directory)), self.content_of(path)) for path in found])

    def content_of(self, file: Path) -> str:
        if not _is_readable_file(file):
            return "missing"
        return self.value_cache.sha256_of(file) if self.value_cache else files.sha256_of(file)
