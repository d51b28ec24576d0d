"""An installation in a prefix that other things may share.

    PREFIX/bin/PROGRAM -> ../libexec/hipbuild/NAME/current/launchers/PROGRAM

A version is made whole in a folder of its own. Then the one link `current` is replaced.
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
from hipbuild.base.wording import listed
from hipbuild.gpu.targets.compatibility import OVERRIDE_VARIABLE, Sibling

_LAYOUT = r"(files-\d+|launchers)/.*"


class Prefix:
    """The installation of `name` in the prefix `root`."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.home = root / "libexec/hipbuild" / name
        self.bin = root / "bin"

    @contextmanager
    def new_version(self) -> Iterator[Path]:
        """Yield a folder that is kept only if it has become the current one."""
        with files.locked(self.home / ".lock", str(self.home)) as held:
            current = self.home / "current"
            if os.path.lexists(current) and not current.is_symlink():
                raise foreign_error(current, "or choose another --prefix")
            before = current.resolve()
            if before.parent == self.home.resolve() and _is_version(before):
                # If it has no inventory, nothing tells its files from those that users added.
                OwnedTree(before, layout="").take_stock()
            folder = self.home / secrets.token_hex(4)
            folder.mkdir()
            try:
                yield folder
            finally:
                if folder.resolve() != current.resolve():
                    files.remove(folder)
                # With no lock, another folder may be another installation's work.
                for old in list(filter(_is_version, self.home.iterdir())) if held else []:
                    if old.resolve() != current.resolve():
                        _remove_version(old, was_current=old.resolve() == before)

    def refuse_clashes(self, programs: Sequence[str]) -> None:
        """Raise if bin/ has something else under the name of one of `programs`."""
        paths = (self.bin / name for name in programs)
        if foreign := [p.name for p in paths if os.path.lexists(p) and not self._is_own(p)]:
            raise InputError(
                "name-clash",
                f"{self.bin} already has {listed(foreign)}, from something else",
                hint="remove that, or choose another --prefix",
            )

    def make_current(self, folder: Path, programs: Sequence[str]) -> None:
        """Switch to the finished version in `folder`, and link its programs into bin/."""
        OwnedTree(folder).take_stock()
        self.bin.mkdir(exist_ok=True)
        with files.draft_of(self.home / "current") as draft:
            draft.symlink_to(folder.name)
            draft.replace(self.home / "current")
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
    is_named_so = bool(re.fullmatch("[0-9a-f]{8}", path.name))
    return is_named_so and not path.is_symlink() and any(path.glob("files-[0-9]*"))


def _remove_version(folder: Path, *, was_current: bool) -> None:
    left = OwnedTree(folder, _LAYOUT).remove()
    if left and was_current:
        names = listed([str(path.relative_to(folder)) for path in left])
        events.warn(
            f"{folder} keeps what hipbuild has no record of making, or what was edited: {names}"
        )


def write_launcher(path: Path, program: Path, loader: Path | None, sibling: Sibling | None) -> None:
    """Write what starts `program`: a link for an ELF file that needs no more, else a script."""
    path.parent.mkdir(exist_ok=True)
    relative = os.path.relpath(program, path.parent)
    # A linked script would take the link for its own place.
    if files.starts_with(program, b"\x7fELF") and not (loader or sibling):
        path.symlink_to(relative)
        return
    lines = ["#!/bin/sh"]
    if loader:
        # Else the shell would say that the program itself is not found.
        gone = f"{path.name}: its ROCm, {loader.parents[1]}, is gone; run `hipbuild install` again"
        complain = f"printf '%s\\n' {shlex.quote(gone)} >&2; exit 127"
        lines.append(f"[ -x {shlex.quote(str(loader))} ] || {{ {complain}; }}")
    if sibling:
        lines.append(f'export {OVERRIDE_VARIABLE}="${{{OVERRIDE_VARIABLE}:-{sibling.version}}}"')
    lines.append(f'exec {shlex.quote(str(program))} "$@"\n')
    files.write_script(path, "\n".join(lines))
