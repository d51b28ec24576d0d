"""One folder with Debian's ROCm: what it holds, and how more gets into it.

A package counts as installed only once its name is in the record, and it gets there last. So an
interrupted install is not mistaken for a whole one, and the next run does only the rest.
"""

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from hipbuild.base import events, files
from hipbuild.base.errors import MissingError
from hipbuild.base.records import digest_of, read_record, write_record
from hipbuild.base.wording import size_text
from hipbuild.settings.model import Settings
from hipbuild.toolchain import debian, record
from hipbuild.toolchain.candidate import State
from hipbuild.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPins, load_pins
from hipbuild.toolchain.debian.view import make_view
from hipbuild.toolchain.layouts import read_toolchain
from hipbuild.toolchain.model import Toolchain


class _DebianRecord(record.ToolchainRecord, frozen=True, kw_only=True):
    location: str
    """Where the folder was when its programs were pointed at its loader."""
    unpacked: tuple[str, ...]
    pins: DebianPins
    """Its own copy, so that it stays consistent when a later hipbuild pins other files."""

    def __post_init__(self) -> None:
        for release in (self.pins.rocm, self.pins.hip):
            Version(release)
        named = self.pins.packages_for(list(self.pins.components), runtime=True)
        if unknown := set(named) - set(self.pins.packages):
            raise ValueError(f"it has no pin for {min(unknown)}")


@dataclass
class DebianToolchain:
    home: Path
    settings: Settings
    stored: _DebianRecord
    read_only: bool = False

    @classmethod
    def open(cls, home: Path, settings: Settings, *, read_only: bool) -> "DebianToolchain":
        return cls(home, settings, read_record(home / record.FILE_NAME, _DebianRecord), read_only)

    @classmethod
    def default(cls, settings: Settings, pins: DebianPins | None = None) -> "DebianToolchain":
        """The user's own, whether or not any of it is installed."""
        pins = pins or load_pins()
        home = settings.toolchain_dir / f"rocm-{pins.rocm}"
        if record.provider_of(home) == "debian":
            return cls.open(home, settings, read_only=False)
        empty = _DebianRecord(provider="debian", location=str(home), unpacked=(), pins=pins)
        return cls(home, settings, empty)

    @property
    def pins(self) -> DebianPins:
        return self.stored.pins.with_todays_knowledge()

    @property
    def rocm(self) -> Version:
        return Version(self.pins.rocm)

    @property
    def hip(self) -> Version:
        return Version(self.pins.hip)

    @property
    def origin(self) -> str:
        return "shared" if self.read_only else "managed"

    @property
    def state(self) -> State:
        if self._absent(()):
            return "absent"
        return "moved" if self._was_moved() else "ready"

    def lacks(self, components: Sequence[str]) -> list[str]:
        return [
            name
            for name in components
            if name not in self.pins.components or (self.read_only and self._absent([name]))
        ]

    def download_size(self, components: Sequence[str], /) -> int:
        return sum(self.pins.packages[name].size for name in self._absent(components))

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        groups = {"compiler": self.pins.compiler}
        groups |= {name: self.pins.components[name].build for name in components}
        return {"rocm": self.pins.rocm, "hip": self.pins.hip} | {
            group: digest_of([self.pins.packages[name].sha256 for name in names])
            for group, names in groups.items()
        }

    def announce(self, components: Sequence[str], *, runtime: bool, verb: str) -> None:
        if packages := [self.pins.packages[name] for name in self._absent(components, runtime)]:
            parts = ["the compiler"] * bool(self._absent(()))
            parts += [name for name in components if self._absent([name], runtime)]
            events.note(
                f"{verb} {', '.join(parts)} of ROCm {self.rocm} into {self.home}: "
                f"{size_text(sum(p.size for p in packages))} to download, "
                f"{size_text(sum(p.installed_size for p in packages))} on disk"
            )

    def provide(self, components: Sequence[str], /, *, runtime: bool = False) -> Toolchain:
        if self._absent(components, runtime) or self._was_moved():
            self._check_may_change()
            with record.lock_for(self.home):
                record.check_is_free_or_managed(self.home)
                # Another process may have done some of the work by now.
                if record.provider_of(self.home) == "debian":
                    self.stored = read_record(self.home / record.FILE_NAME, _DebianRecord)
                if self._was_moved():
                    self._mend()
                if names := self._absent(components, runtime):
                    self.announce(components, runtime=runtime, verb="installing")
                    self._install(names)
        return self._toolchain_in(self.home)

    def view(self, components: Sequence[str], folder: Path, /) -> Toolchain:
        """Return this ROCm as a build may see it: made in `folder`, with only `components`."""
        whole = self.provide(components)
        make_view(self.home, self.pins, components, folder)
        return replace(self._toolchain_in(folder), linked_root=whole.root)

    def _toolchain_in(self, folder: Path) -> Toolchain:
        toolchain = read_toolchain(folder / "usr", rocm=self.rocm)
        # The real folder: CMake's packages find their prefix by climbing from it.
        return replace(
            toolchain,
            library_dir=folder / LIBRARY_DIR,
            private_dir=self.home / PRIVATE_DIR,
        )

    def _absent(self, components: Sequence[str], runtime: bool = False) -> list[str]:
        wanted = self.pins.packages_for(components, runtime=runtime)
        return [name for name in wanted if name not in self.stored.unpacked]

    def _was_moved(self) -> bool:
        with suppress(OSError):  # The same folder under another name, as with automounts, is fine.
            return not self.home.samefile(self.stored.location)
        return self.stored.location != str(self.home)

    def _check_may_change(self) -> None:
        if self.read_only:
            fault = (
                f"was moved from {self.stored.location}" if self._was_moved() else "is not whole"
            )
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
        self.stored = msgspec.structs.replace(self.stored, **changes)
        write_record(self.home / record.FILE_NAME, self.stored)

    def _mend(self) -> None:
        events.note(f"mending {self.home}, which was moved from {self.stored.location}")
        with record.tree_of(self.home).noting():
            debian.point_programs_at_loader(self.home)
        self._save(location=str(self.home))

    def _install(self, names: list[str]) -> None:
        batch = debian.PackageBatch(self.home, {name: self.pins.packages[name] for name in names})
        batch.check_space()
        tree = record.tree_of(self.home)
        if self.stored.unpacked:  # Before the record is written, whose time tells what is ours.
            tree.take_stock()
        self._save()
        with tree.noting():
            if not (version_file := self.home / "usr/.info/version").exists():
                files.write_atomically(version_file, f"{self.rocm}\n".encode())
            batch.download(debian.Archives(self.settings, self.pins.snapshot))
            batch.unpack(lambda name: self._save(unpacked=(*self.stored.unpacked, name)))
