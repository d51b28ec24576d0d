"""An installation in a prefix that other things may share.

    PREFIX/bin/PROGRAM -> ../libexec/hipbuild/NAME/current/launchers/PROGRAM

A version is made whole in a folder of its own. Then the one link `current` is replaced.
"""

import os
import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hipbuild import files
from hipbuild.errors import InputError
from hipbuild.gfx import OVERRIDE_VARIABLE, Sibling
from hipbuild.wording import listed


@dataclass(frozen=True)
class Prefix:
    root: Path
    name: str

    @property
    def home(self) -> Path:
        return self.root / "libexec/hipbuild" / self.name

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @contextmanager
    def new_version(self) -> Iterator[Path]:
        """A folder that is kept only if it has become the current one."""
        with files.locked(self.home / ".lock", str(self.home)) as held:
            folder = self.home / secrets.token_hex(4)
            folder.mkdir()
            try:
                yield folder
            finally:
                # With no lock, another folder may be another installation's work.
                for old in self.home.glob("[!.]*") if held else [folder]:
                    if old.name != "current" and old.resolve() != (self.home / "current").resolve():
                        files.remove(old)

    def refuse_clashes(self, programs: Sequence[str]) -> None:
        paths = (self.bin / name for name in programs)
        if foreign := [p.name for p in paths if os.path.lexists(p) and not self._is_own(p)]:
            raise InputError(
                "name-clash",
                f"{self.bin} already has {listed(foreign)}, from something else",
                hint="remove that, or choose another --prefix",
            )

    def make_current(self, folder: Path, programs: Sequence[str]) -> None:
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


def write_launcher(path: Path, program: Path, loader: Path | None, sibling: Sibling | None) -> None:
    """A link, where the program needs nothing more. A script would take the link for its place."""
    path.parent.mkdir(exist_ok=True)
    relative = os.path.relpath(program, path.parent)
    with program.open("rb") as original:
        is_elf = original.read(4) == b"\x7fELF"
    if is_elf and not (loader or sibling):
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
