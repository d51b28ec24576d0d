"""An installation in a prefix that may be shared with other software.

    PREFIX/bin/PROGRAM -> ../libexec/hipbuild/NAME/current/launchers/PROGRAM

Each version is installed completely into its own directory. Then the `current` symlink is
replaced, so an upgrade is atomic.
"""

import os
import re
import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipbuild.base import events, files
from hipbuild.base.errors import InputError
from hipbuild.base.ownership import OwnedTree, foreign_error
from hipbuild.base.wording import format_list
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, Sibling

_LAYOUT = r"(files-\d+|launchers)/.*"


class Prefix:
    """The files of the package `name` under the installation prefix `root`."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.home = root / "libexec/hipbuild" / name
        self.bin = root / "bin"

    @contextmanager
    def new_version(self) -> Iterator[Path]:
        """Lock the installation, and yield an empty directory to install a new version into.

        On exit, remove every version but the one that the `current` symlink points to. The new
        version is therefore discarded unless the block has called `make_current`.
        """
        with files.locked(self.home / ".lock", str(self.home)) as is_locked:
            current = self.home / "current"
            if os.path.lexists(current) and not current.is_symlink():
                raise foreign_error(current, "or choose another --prefix")
            previous = current.resolve()
            if previous.parent == self.home.resolve() and _is_version(previous):
                # Without an inventory, its own files look the same as files that users added.
                OwnedTree(previous, layout="").ensure_inventory()
            directory = self.home / secrets.token_hex(4)
            directory.mkdir()
            try:
                yield directory
            finally:
                if directory.resolve() != current.resolve():
                    files.remove(directory)
                # Without the lock, another directory may belong to an installation in progress.
                for old in list(filter(_is_version, self.home.iterdir())) if is_locked else []:
                    if old.resolve() != current.resolve():
                        _remove_version(old, was_current=old.resolve() == previous)

    def check_conflicts(self, programs: Sequence[str]) -> None:
        """Raise if one of `programs` would overwrite an unrelated file in bin/."""
        paths = (self.bin / name for name in programs)
        if foreign := [p.name for p in paths if os.path.lexists(p) and not self._is_own(p)]:
            raise InputError(
                "name-clash",
                f"{self.bin} already contains {format_list(foreign)}, "
                f"which {self.name} did not install",
                hint="remove the conflicting files, or choose another --prefix",
            )

    def make_current(self, directory: Path, programs: Sequence[str]) -> None:
        """Point the `current` symlink at `directory`, and link its programs into bin/."""
        OwnedTree(directory).ensure_inventory()
        self.bin.mkdir(exist_ok=True)
        with files.temporary_path_for(self.home / "current") as temporary:
            temporary.symlink_to(directory.name)
            temporary.replace(self.home / "current")
        for name in programs:
            if not self._is_own(self.bin / name):
                (self.bin / name).symlink_to(self._target(name))
        for path in self.bin.iterdir():
            if path.name not in programs and self._is_own(path):
                path.unlink()

    def _target(self, program: str) -> str:
        launcher = self.home.resolve() / "current/launchers" / program
        return os.path.relpath(launcher, self.bin.resolve())

    def _is_own(self, path: Path) -> bool:
        return path.is_symlink() and str(path.readlink()) == self._target(path.name)


def _is_version(path: Path) -> bool:
    has_version_name = bool(re.fullmatch("[0-9a-f]{8}", path.name))
    return has_version_name and not path.is_symlink() and any(path.glob("files-[0-9]*"))


def _remove_version(directory: Path, *, was_current: bool) -> None:
    remaining = OwnedTree(directory, _LAYOUT).remove()
    if remaining and was_current:
        names = format_list([str(path.relative_to(directory)) for path in remaining])
        events.warn(
            f"kept files in {directory} that were modified, or not created by hipbuild: {names}"
        )


def write_launcher(path: Path, program: Path, loader: Path | None, sibling: Sibling | None) -> None:
    """Create a symlink or wrapper script at `path` that starts `program`.

    A shell script is needed if the program is not an ELF file, uses the dynamic `loader` of a
    managed ROCm, or needs HSA_OVERRIDE_GFX_VERSION set to a `sibling` GPU.
    """
    path.parent.mkdir(exist_ok=True)
    relative = os.path.relpath(program, path.parent)
    # A script that is run through a symlink would look for its files next to the symlink.
    if files.starts_with(program, b"\x7fELF") and not (loader or sibling):
        path.symlink_to(relative)
        return
    lines = ["#!/bin/sh"]
    if loader:
        # Otherwise the shell would report that the program itself is not found.
        message = (
            f"{path.name}: its ROCm, {loader.parents[1]}, is gone; run `hipbuild install` again"
        )
        fail = f"printf '%s\\n' {shlex.quote(message)} >&2; exit 127"
        lines.append(f"[ -x {shlex.quote(str(loader))} ] || {{ {fail}; }}")
    if sibling:
        lines.append(f'export {OVERRIDE_VARIABLE}="${{{OVERRIDE_VARIABLE}:-{sibling.version}}}"')
    lines.append(f'exec {shlex.quote(str(program))} "$@"\n')
    files.write_script(path, "\n".join(lines))
