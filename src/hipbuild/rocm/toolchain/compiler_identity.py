"""What a host compiler would do, in words that do not depend on where it is installed.

`--version` passes through a wrapper or a spec file unchanged. `-###` prints the commands that the
compiler would run, with every flag that these add, and runs none of them.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hipbuild.base import files, process
from hipbuild.base.memo import Memo
from hipbuild.base.programs import script_identity
from hipbuild.base.records import digest_of

# -save-temps gives the files between the commands fixed names.
_QUESTION = ("-###", "-save-temps", os.devnull, "-o", "probe")
_CONFIGURATION = re.compile(r"^(?:Reading specs from|Configuration file:) (.+)$", re.MULTILINE)
_SEARCHED_FOR_PROGRAMS = re.compile(r"^COMPILER_PATH=(.*)$", re.MULTILINE)
_FLAG_AND_PATH = re.compile(r"(-[ILBT]|-[\w-]+=|)(/.*)")
# GCC's PREFIX/libexec/gcc/MACHINE/VERSION/cc1plus, and clang's PREFIX/lib/clang/VERSION.
_COMPILERS_OWN = re.compile(r"(.+)/lib\w*/(gcc/[^/]+/[^/]+/(cc1|crtbegin)[^/]*|clang/[^/]+)")
_HEADER_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_HEADER_FLAGS = ("-include", "-imacros")
_SYSTEM_FOLDERS = ("/usr", "/lib", "/lib64", "/bin", "/dev")


@dataclass(frozen=True)
class CompilerFacts:
    """What `-###` shows about a host compiler."""

    identity: str
    program_dirs: list[str]
    """Where it looks for binutils before PATH."""
    links_pie: bool
    """Whether its programs are position-independent by default."""


def ask_compiler(
    compiler: Path, language: str, environment: Mapping[str, str], memo: Memo | None
) -> CompilerFacts:
    """Ask a compiler what it would run to build a program.

    The result is not cached, as no file's time would show that a wrapper's wrapper has changed.
    """
    command = (str(compiler), "-x", language, *_QUESTION)
    answer = process.run(command, cwd=Path("/"), env=environment).stderr
    commands = [_words_of(line) for line in answer.splitlines() if re.match(r' ["/\w]', line)]
    paths = _Paths(_own_folders(commands), memo)
    described = [
        script_identity(compiler),
        [list(paths.describe_command(words)) for words in commands],
        [paths.content_of(Path(file)) for file in _CONFIGURATION.findall(answer)],
    ]
    searched = ":".join(_SEARCHED_FOR_PROGRAMS.findall(answer))
    return CompilerFacts(
        identity=digest_of(ascii(described))[:16],
        program_dirs=[directory for directory in searched.split(":") if directory],
        links_pie=any("-pie" in arguments for arguments in commands),
    )


def _is_readable_file(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def _words_of(line: str) -> list[str]:
    """Split as the compiler quotes. shlex would take longer than the compiler does."""
    words = re.findall(r'"(?:\\.|[^"\\])*"|\S+', line)
    return [re.sub(r"\\(.)", r"\1", word.strip('"')) for word in words]


def _own_folders(commands: list[list[str]]) -> tuple[str, ...]:
    """Return the system's folders and the prefixes of the compiler, whose version names them."""
    paths = [os.path.normpath(word) for word in chain(*commands) if word.startswith("/")]
    prefixes = [found[1] for found in map(_COMPILERS_OWN.fullmatch, paths) if found]
    return tuple(f"{folder}/" for folder in (*_SYSTEM_FOLDERS, *prefixes))


@dataclass(frozen=True)
class _Paths:
    """Puts what a path holds in the place of the path."""

    own_folders: tuple[str, ...]
    memo: Memo | None

    def describe_command(self, words: list[str]) -> Iterator[object]:
        for before, word in zip(["", *words], words, strict=False):
            found = _FLAG_AND_PATH.fullmatch(word)
            if word == "-iprefix" or before == "-iprefix":  # GCC adds it once it has been moved.
                continue
            if not found or before == "-D":
                yield word
            elif described := self._describe(found[1] or before, os.path.normpath(found[2])):
                yield found[1], described

    def _describe(self, flag: str, path: str) -> object:
        is_own = f"{path}/".startswith(self.own_folders)
        if flag in _HEADER_FLAGS or (not is_own and _is_readable_file(Path(path))):
            return script_identity(Path(path)) or self.content_of(Path(path))
        if flag in _HEADER_FOLDER_FLAGS:
            return path if is_own else self._headers_in(Path(path))
        if not is_own:
            return path
        is_file = flag != "-L" and _is_readable_file(Path(path))
        return Path(path).name if is_file else None

    def _headers_in(self, folder: Path) -> str:
        found = sorted(files.files_below(folder))
        return ascii([(str(path.relative_to(folder)), self.content_of(path)) for path in found])

    def content_of(self, file: Path) -> str:
        if not _is_readable_file(file):
            return "missing"
        return self.memo.sha256_of(file) if self.memo else files.sha256_of(file)
