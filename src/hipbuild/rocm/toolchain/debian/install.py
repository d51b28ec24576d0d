"""One folder with Debian's ROCm: what it holds, and how more gets into it.

A package counts as installed only once its name is in the record, and it gets there last. So an
interrupted install is not mistaken for a whole one, and the next run does only the rest.
"""

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from packaging.version import Version

from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.records import digest_of, read_record, write_record
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import size_text
from hipbuild.gpu.targets.detection.choice import find_devices
from hipbuild.rocm.toolchain import record
from hipbuild.rocm.toolchain.candidate import Candidate, State
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPins, load_pins
from hipbuild.rocm.toolchain.debian.run_directory import fill_run_directory
from hipbuild.rocm.toolchain.debian.unpack import make_linkable, point_programs_at_loader
from hipbuild.rocm.toolchain.debian.view import make_view
from hipbuild.rocm.toolchain.layouts import read_toolchain
from hipbuild.rocm.toolchain.model import Toolchain

if TYPE_CHECKING:
    from hipbuild.rocm.toolchain.debian.unpack import Part

_LARGE_PACKAGE = 50 * 10**6


class _DebianRecord(record.ToolchainRecord, frozen=True, kw_only=True):
    location: str
    """Where the folder was when its programs were pointed at its loader."""
    unpacked: tuple[str, ...]
    pins: DebianPins
    """Its own copy, so that it stays consistent when a later hipbuild pins other files."""
    is_linkable: bool = False
    """Its libraries have been through `make_linkable`."""
    has_run_directory: bool = False
    """`fill_run_directory` has run since the last package was unpacked."""
    without_kernels: tuple[str, ...] = ()
    """Those of the unpacked packages whose kernel files were left out."""

    def __post_init__(self) -> None:
        for release in (self.pins.rocm, self.pins.hip):
            Version(release)
        named = self.pins.packages_for(list(self.pins.components), runtime=True)
        if unknown := set(named) - set(self.pins.packages):
            raise ValueError(f"it has no pin for {min(unknown)}")


class DebianToolchain(Candidate):
    """Debian's ROCm in one folder, of which any part may be installed so far."""

    hides_components = True

    def __init__(
        self, home: Path, settings: Settings, stored: _DebianRecord, read_only: bool = False
    ) -> None:
        self.home = home
        self.settings = settings
        self.stored = stored
        self.read_only = read_only
        self.origin = "shared" if read_only else "managed"
        self.rocm, self.hip = Version(self.pins.rocm), Version(self.pins.hip)

    @classmethod
    def open(cls, home: Path, settings: Settings, *, read_only: bool) -> "DebianToolchain":
        """Open the toolchain whose record is in `home`."""
        return cls(home, settings, read_record(home / record.FILE_NAME, _DebianRecord), read_only)

    @classmethod
    def default(cls, settings: Settings, pins: DebianPins | None = None) -> "DebianToolchain":
        """Return the user's own toolchain, whether or not any of it is installed."""
        pins = pins or load_pins()
        home = settings.toolchain_dir / f"rocm-{pins.rocm}"
        if record.provider_of(home) == "debian":
            return cls.open(home, settings, read_only=False)
        empty = _DebianRecord(
            provider="debian", location=str(home), unpacked=(), pins=pins, is_linkable=True
        )
        return cls(home, settings, empty)

    @property
    def pins(self) -> DebianPins:
        """Its own pins, or the current ones if those only add packages or facts about them."""
        own, current = self.stored.pins, load_pins()
        return current if own.hashes().items() <= current.hashes().items() else own

    @property
    def state(self) -> State:
        """Whether its compiler is absent, was moved, or is ready."""
        if self._absent(()):
            return "absent"
        return "moved" if self._was_moved() else "ready"

    def lacks(self, components: Sequence[str]) -> list[str]:
        """Return the components that have no pins, or that a read-only toolchain is without."""
        return [
            name
            for name in components
            if name not in self.pins.components or (self.read_only and self._absent([name]))
        ]

    def download_size(self, components: Sequence[str], /, *, runtime: bool = False) -> int:
        """Return the size of what is lacking to build, and with `runtime` also to run."""
        names = (
            self._to_install(components, runtime, lean=False)
            if runtime
            else self._absent(components)
        )
        return sum(self.pins.packages[name].size for name in names)

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return digests of the pinned packages, which need not be installed."""
        groups = {"compiler": self.pins.compiler}
        groups |= {name: self.pins.components[name].build for name in components}
        return {"rocm": self.pins.rocm, "hip": self.pins.hip} | {
            group: digest_of([self.pins.packages[name].sha256 for name in names])
            for group, names in groups.items()
        }

    def can_run(self, components: Sequence[str], /) -> bool:
        """Tell whether it has all that these components need on a GPU."""
        return not self._to_install(components, runtime=True, lean=False)

    def announce(
        self, components: Sequence[str], *, runtime: bool, lean: bool = False, verb: str
    ) -> None:
        """Report what is to be installed, and how large it is."""
        if names := self._to_install(components, runtime, lean):
            packages = [self.pins.packages[name] for name in names]
            parts = ["the compiler"] if self._absent(()) else []
            parts += [name for name in components if self._to_install([name], runtime, lean)]
            events.note(
                f"{verb} {', '.join(parts)} of ROCm {self.rocm} into {self.home}: "
                f"{size_text(sum(p.size for p in packages))} to download, "
                f"up to {size_text(sum(p.installed_size for p in packages))} on disk"
            )

    def provide(
        self, components: Sequence[str], /, *, runtime: bool = False, lean: bool = False
    ) -> Toolchain:
        """Mend the toolchain if it was moved, install what is missing, and return it."""
        is_current = self.stored.is_linkable and self.stored.has_run_directory
        may_improve = not (is_current or self.read_only) and files.is_writable(self.home)
        if self._to_install(components, runtime, lean) or self._was_moved() or may_improve:
            self._check_may_change()
            with record.lock_for(self.home):
                record.check_is_free_or_managed(self.home)
                # Another process may have done some of the work by now.
                if record.provider_of(self.home) == "debian":
                    self.stored = read_record(self.home / record.FILE_NAME, _DebianRecord)
                if self._was_moved():
                    self._mend()
                if not self.stored.is_linkable:
                    with record.tree_of(self.home).noting():
                        make_linkable(self.home)
                    self._save(is_linkable=True)
                if names := self._to_install(components, runtime, lean):
                    self.announce(components, runtime=runtime, lean=lean, verb="installing")
                    # With a GPU they would soon be needed, and their package be fetched again.
                    self._install(names, with_kernels=not lean or bool(find_devices()))
                if not self.stored.has_run_directory:
                    with record.tree_of(self.home).noting():
                        fill_run_directory(self.home)
                    self._save(has_run_directory=True)
        return self._toolchain_in(self.home)

    def view(self, components: Sequence[str], folder: Path, /) -> Toolchain:
        """Return this ROCm as a build may see it: made in `folder`, with only `components`."""
        whole = self.provide(components, lean=True)
        make_view(self.home, self.pins, components, folder)
        return replace(self._toolchain_in(folder), linked_root=whole.root)

    def _toolchain_in(self, folder: Path) -> Toolchain:
        toolchain = read_toolchain(folder / "usr", rocm=self.rocm)
        private_dir = self.home / PRIVATE_DIR
        # The real folder: CMake's packages find their prefix by climbing from it.
        return replace(toolchain, library_dir=folder / LIBRARY_DIR, private_dir=private_dir)

    def _absent(self, components: Sequence[str]) -> list[str]:
        return self._to_install(components, runtime=False, lean=True)

    def _to_install(self, components: Sequence[str], runtime: bool, lean: bool) -> list[str]:
        """Return the packages that are absent, or that lack kernel files which are wanted."""
        pins, stored = self.pins, self.stored
        wanted, have = pins.packages_for(components, runtime=runtime), set(stored.unpacked)
        if lean:
            linked = pins.packages_for(components)
            wanted = [n for n in wanted if n in linked or pins.packages[n].size < _LARGE_PACKAGE]
        else:
            have -= set(stored.without_kernels)
        return [name for name in wanted if name not in have]

    def _was_moved(self) -> bool:
        with suppress(OSError):  # The same folder under another name, as with automounts, is fine.
            return not self.home.samefile(self.stored.location)
        return self.stored.location != str(self.home)

    def _check_may_change(self) -> None:
        if self.read_only:
            moved = f"was moved from {self.stored.location}"
            fault = moved if self._was_moved() else "is not whole"
            raise MissingError(
                "read-only-toolchain",
                f"the shared toolchain {self.home} {fault}",
                hint=f"have its owner run: HIPBUILD_TOOLCHAIN_DIR={self.home.parent} "
                "hipbuild toolchain install",
            )
        if platform.machine() != "x86_64":
            raise MissingError(
                "no-fitting-toolchain",
                f"the managed ROCm is for x86_64, and this machine is {platform.machine()}",
                hint="name a ROCm for this machine with --rocm",
            )

    def _save(self, **changes: object) -> None:
        changed = msgspec.structs.replace(self.stored, **changes)
        write_record(self.home / record.FILE_NAME, changed)
        self.stored = changed

    def _mend(self) -> None:
        events.note(f"mending {self.home}, which was moved from {self.stored.location}")
        with record.tree_of(self.home).noting():
            point_programs_at_loader(self.home)
        self._save(location=str(self.home))

    def _install(self, names: list[str], *, with_kernels: bool) -> None:
        from hipbuild.rocm.toolchain.debian.archives import Archives
        from hipbuild.rocm.toolchain.debian.batch import PackageBatch

        batch = PackageBatch(self.home, {name: self.pins.packages[name] for name in names})
        batch.check_space()
        self._save(pins=self.pins)
        fresh: Part = "all" if with_kernels else "no kernels"
        parts: dict[str, Part] = dict.fromkeys(names, fresh)
        # A library that is there already stays as it is, since a build may be reading it.
        parts |= {name: "kernels" for name in names if name in self.stored.unpacked}
        with record.tree_of(self.home).noting():
            version_file = self.home / "usr/.info/version"
            if not version_file.exists():
                files.write_atomically(version_file, f"{self.rocm}\n".encode())
            archives = Archives(self.settings, self.pins.snapshot)
            batch.install(archives, parts, self._note_unpacked)

    def _note_unpacked(self, name: str, lacks_kernels: bool) -> None:
        others = tuple(each for each in self.stored.without_kernels if each != name)
        self._save(
            unpacked=tuple(dict.fromkeys((*self.stored.unpacked, name))),
            without_kernels=(*others, name) if lacks_kernels else others,
            has_run_directory=False,
        )
