"""Precompile a file's leading headers, after proving that this does not change its meaning.

The pass still compiles its real source, whose own #include lines then do nothing. Two comparisons
of preprocessed text show that this is safe:

1. With the headers force-included, the file has the same text as without them.
2. Without the project's unrelated -D and -I flags, the headers have the same text and macros.

The second comparison lets the modules of a package, and other packages, share a precompiled header.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hipbuild.builder.launcher import header_store, relocation
from hipbuild.builder.launcher.driver import check_resources
from hipbuild.builder.launcher.flags import COMPILING_WITH_VALUE
from hipbuild.builder.launcher.prefix import Include, leaves_pragma_open, outline
from hipbuild.builder.launcher.scan import Scan, Section, Stamp, preprocess, stamp_of, text_of
from hipbuild.builder.launcher.setup import Setup
from hipbuild.builder.launcher.slots import exclusive_lock, slot

# The key covers each file's content, so clang need not compare timestamps.
_CLANG_FLAGS = "-S -Xclang -emit-pch -Xclang -fno-pch-timestamp -fpch-instantiate-templates"
_MACRO_DEFINITION = re.compile(rb"\n#(?:define|undef) .*")
_BLANK_LINES = re.compile(rb"\n\s+")
_ASKS_FOR_FILE_NAME = re.compile(rb"__builtin_(FILE|source_location)")
_DIRECTORY_FLAG = re.compile(r"-(?:I|isystem|iquote|idirafter)(.+)", re.DOTALL)
_ATTEMPTS = 5


class _Content(NamedTuple):
    """The preprocessed form of the force-included headers."""

    text: bytes
    """The headers' preprocessed text, with their macro definitions and the built-in macros."""
    files: list[str]


class Header(NamedTuple):
    """A precompiled header for the #includes at the start of a source file."""

    setup: Setup
    key: str
    names: list[str]
    command: list[str]
    """The compiler, and those flags of the compile that affect the included headers."""
    content: _Content
    source_hashes: bytes
    """The hashes of the included files at the time when `key` was computed."""
    scanned: Scan
    is_portable: bool
    """Whether a build in another directory can use the precompiled header."""

    @property
    def file(self) -> Path:
        """The precompiled header's path in the workspace, where other builds cannot evict it."""
        return self.setup.directory / "headers" / f"{self.key}.gch"

    def flags(self, directory: Path) -> list[str]:
        """Return the flags that load this precompiled header. They must precede any -include."""
        if self.scanned.is_gcc:
            return ["-include", str(self.file.with_suffix(""))]
        overlay = relocation.flags_to_use(self.setup.workspace, directory)
        return [*overlay, "-Xclang", "-include-pch", "-Xclang", str(self.file)]

    def provide(self, title: str, directory: Path, *, distrust_cache: bool = False) -> bool:
        """Fetch the precompiled header from the cache or build it. Return False if that fails.

        The caller must not hold a job slot (see `slots.py`), since this waits for any other compile
        that is building the same header.
        """
        attempted = self.file.with_suffix(".attempted")
        store = self.setup.header_cache if self.is_portable else None
        self.file.parent.mkdir(exist_ok=True)
        with exclusive_lock(self.file.with_suffix(".lock")):
            if attempted.exists() or (self.file.exists() and not distrust_cache):
                return self.file.exists()
            with header_store.locked(store, self.key):
                if not distrust_cache and header_store.fetch(store, self.file):
                    return True
                with slot(self.setup.pool):
                    succeeded = self._precompile(directory)
                if succeeded:
                    self.setup.record("precompiled", f"{title} {self.names[-1]}")
                    header_store.put(store, self.file, self.setup.header_cache_size)
            attempted.touch()
        return self.file.exists()

    def _precompile(self, directory: Path) -> bool:
        setup = self.setup
        empty = str(setup.empty_header)
        command = [*self.command, *_include_flags(self.names)]
        source = ["-x", self.scanned.language, empty]
        alone = preprocess([*command, "-include", empty, "-dD"], source, directory)
        if not alone or _content_of(alone.sections, setup) != self.content:
            return False
        output = directory / "header.gch"
        if self.scanned.is_gcc:
            command += ["-x", "c++-header", empty, "-o", str(output)]
        else:
            command += [*_CLANG_FLAGS.split(), *source, "-o", str(output)]
            command = relocation.command_to_make(command, setup.workspace, directory)
        # A file that is modified during this compile would be stored under the wrong key. Usually a
        # file has only gained a hard link, as when uv installs the same torch elsewhere, so retry.
        for _ in range(_ATTEMPTS):
            stamps = _stamps_of(self.content.files)
            if not command or _hashes_of(_read(self.content.files)) != self.source_hashes:
                return False
            if not self._run(command):
                return False
            if _stamps_of(self.content.files) == stamps:
                output.replace(self.file)
                return True
        raise OSError(f"failed to precompile {self.names[-1]}: its files keep changing")

    def _run(self, command: list[str]) -> bool:
        result = subprocess.run(command, capture_output=True, check=False)
        check_resources(result, f"precompile {self.names[-1]}")
        return result.returncode == 0


def header_for(
    names: list[str],
    command: list[str],
    source: list[str],
    *,
    scanned: Scan,
    setup: Setup,
    identity: str,
    directory: Path,
) -> Header | None:
    """Describe a precompiled header for the includes `names`, without building it.

    Returns None if using it could change what `command` compiles from `source`.
    """
    # The empty file marks where the forced headers end.
    include_flags = _include_flags([*names, str(setup.empty_header)])
    forced = preprocess([command[0], *include_flags, *command[1:], "-dD"], source, directory)
    if not forced or _code_of(forced.sections) != _code_of(scanned.sections):
        return None
    content = _content_of(forced.sections, setup)
    # In a precompiled header, a file's name is its absolute path, however it was included.
    is_renamed = any(not name.startswith("/") or "/./" in name for name in content.files)
    if is_renamed and _ASKS_FOR_FILE_NAME.search(content.text):
        return None
    if leaves_pragma_open(content.text):
        return None
    try:
        sources = _read(content.files)
        if not scanned.is_gcc and _pops_macro_of_header(scanned, content):
            return None
    except OSError:  # A line marker may name a file that does not exist.
        return None

    relevant = list(_relevant_flags(command[1:], content.files, b"\n".join(sources), setup))
    # Only clang's headers can be relocated.
    root = "" if scanned.is_gcc else f"{setup.workspace}/"
    files = [name.removeprefix(root) for name in content.files]
    key_parts = [identity, scanned.language, str(Path.cwd()) if is_renamed else "", *names, *files]
    key_parts += (
        flag if flag.startswith("-D") else setup.normalize_paths(flag) for flag in relevant
    )
    source_hashes = _hashes_of(sources)
    hashed = os.fsencode("\0".join(key_parts)) + _hashes_of([content.text]) + source_hashes
    key = hashlib.sha256(hashed).hexdigest()[:32]
    is_portable = not (is_renamed or any(map(setup.is_in_workspace, files)))
    command = [command[0], *relevant]
    return Header(setup, key, names, command, content, source_hashes, scanned, is_portable)


def _pops_macro_of_header(scanned: Scan, content: _Content) -> bool:
    """Return whether code after the precompiled headers may pop a macro that they pushed.

    clang does not save the stack of `#pragma push_macro`, and its preprocessor does not print it.
    """
    in_header = set(map(os.path.normpath, content.files))
    others = [name for name in scanned.files if os.path.normpath(name) not in in_header]
    rest = b"".join(_read(others))
    return rest.count(b"pop_macro") > rest.count(b"push_macro")


def _read(names: list[str]) -> list[bytes]:
    return [Path(name).read_bytes() for name in names]


def _hashes_of(parts: list[bytes]) -> bytes:
    return b"".join(hashlib.sha256(part).digest() for part in parts)


def _stamps_of(names: list[str]) -> list[Stamp]:
    return [stamp_of(Path(name).stat()) for name in names]


def _include_flags(names: list[str]) -> list[str]:
    return [argument for name in names for argument in ("-include", name)]


def _code_of(sections: list[Section]) -> bytes:
    """Return preprocessed text without its macro definitions, blank lines and indentation."""
    return _BLANK_LINES.sub(b"\n", _MACRO_DEFINITION.sub(b"", text_of(sections)) + b"\n")


def _content_of(sections: list[Section], setup: Setup) -> _Content:
    """Extract the text and file names of the force-included headers from preprocessor output.

    `setup.empty_header` is included after them, and marks their end. Macros that the command line
    defines are left out.
    """
    relevant: list[Section] = []
    for part in outline(sections, lambda _: True):
        if not isinstance(part, Include):
            relevant += [part] if part.path == "<built-in>" else []
        elif part.path == str(setup.empty_header):
            break
        else:
            relevant += part.sections
    files = (section.path for section in relevant if section.step == 1 and not section.is_builtin)
    return _Content(_BLANK_LINES.sub(b"\n", text_of(relevant)), list(dict.fromkeys(files)))


def _relevant_flags(
    flags: list[str], files: list[str], sources: bytes, setup: Setup
) -> Iterator[str]:
    """Yield `flags`, except the -D and project -I flags that do not affect the headers `files`.

    `sources` is the content of those headers.
    """
    sources += os.fsencode(" ".join(f.partition("=")[2] for f in flags if f.startswith("-D")))
    # Without an ID, clang would derive one from the command.
    remaining = ("-cuid=header" if flag.startswith("-cuid=") else flag for flag in flags)
    for flag in remaining:
        has_value = flag in COMPILING_WITH_VALUE or flag == "-Xclang"
        arguments = [flag, next(remaining)] if has_value else [flag]
        directory = _DIRECTORY_FLAG.fullmatch("".join(arguments))
        if macro := re.match(r"-D(\w+)", flag):
            is_relevant = os.fsencode(macro[1]) in sources
        elif directory and setup.is_in_project(directory[1]):
            is_relevant = any(name.startswith(directory[1]) for name in files)
        else:
            is_relevant = flag != "-include"
        if is_relevant:
            yield from arguments
