"""Install Debian's ROCm into a directory, one component at a time.

A package counts as installed only when it is listed in toolchain.json, which is updated last. So an
interrupted install is never mistaken for a complete one, and the next run resumes it.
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
from hipbuild.base.wording import format_size
from hipbuild.gpu.targets.detection.choice import find_devices
from hipbuild.rocm.toolchain import record
from hipbuild.rocm.toolchain.candidate import Candidate, State
from hipbuild.rocm.toolchain.debian.pins import LIBRARY_DIR, PRIVATE_DIR, DebianPins, load_pins
from hipbuild.rocm.toolchain.debian.run_directory import fill_run_directory
from hipbuild.rocm.toolchain.debian.view import make_view
from hipbuild.rocm.toolchain.layouts import read_toolchain
from hipbuild.rocm.toolchain.model import Toolchain

if TYPE_CHECKING:
    from hipbuild.rocm.toolchain.debian.unpack import Part

_LARGE_PACKAGE = 50 * 10**6


class _DebianRecord(record.ToolchainRecord, frozen=True, kw_only=True):
    location: str
    """The toolchain's directory when its programs were last patched. Used to detect a move."""
    unpacked: tuple[str, ...]
    pins: DebianPins
    """The package versions that the toolchain uses, even if a later hipbuild pins others."""
    is_linkable: bool = False
    """Whether `make_linkable` has been applied to the libraries."""
    has_run_directory: bool = False
    """Whether `fill_run_directory` has run since the last package was unpacked."""
    without_kernels: tuple[str, ...] = ()
    """The packages that were unpacked without their precompiled GPU kernels."""

    def __post_init__(self) -> None:
        for release in (self.pins.rocm, self.pins.hip):
            Version(release)
        named = self.pins.packages_for(list(self.pins.components), runtime=True)
        if unknown := set(named) - set(self.pins.packages):
            raise ValueError(f"it has no pin for {min(unknown)}")


class DebianToolchain(Candidate):
    """Debian's ROCm in one directory, which may be partly installed or not installed at all."""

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
        """Open the toolchain that is installed in `home`, by reading its toolchain.json."""
        return cls(home, settings, read_record(home / record.FILE_NAME, _DebianRecord), read_only)

    @classmethod
    def default(cls, settings: Settings, pins: DebianPins | None = None) -> "DebianToolchain":
        """Return the toolchain in the user's toolchain directory, even if not yet installed."""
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
        """The exact Debian packages that this toolchain is made of.

        This is the list that ships with hipbuild if that list includes, unchanged, every package in
        the list saved at installation. Otherwise it is the saved list.
        """
        own, current = self.stored.pins, load_pins()
        return current if own.hashes().items() <= current.hashes().items() else own

    @property
    def state(self) -> State:
        """Whether the compiler is `ready`, `absent`, or `moved` since it was installed."""
        if self._absent(()):
            return "absent"
        return "moved" if self._was_moved() else "ready"

    def unavailable_components(self, components: Sequence[str]) -> list[str]:
        """Return the `components` that are unknown, or are missing from a read-only toolchain."""
        return [
            name
            for name in components
            if name not in self.pins.components or (self.read_only and self._absent([name]))
        ]

    def download_size(self, components: Sequence[str], /, *, runtime: bool = False) -> int:
        """Return how many bytes must be downloaded to build with `components`.

        With `runtime`, also count what they need in order to run on a GPU.
        """
        names = (
            self._to_install(components, runtime, lean=False)
            if runtime
            else self._absent(components)
        )
        return sum(self.pins.packages[name].size for name in names)

    def identity(self, components: Sequence[str]) -> dict[str, str]:
        """Return digests of the compiler's and the components' packages, for the build key.

        The digests come from the pinned hashes, so the packages do not have to be installed.
        """
        groups = {"compiler": self.pins.compiler}
        groups |= {name: self.pins.components[name].build for name in components}
        return {"rocm": self.pins.rocm, "hip": self.pins.hip} | {
            group: digest_of([self.pins.packages[name].sha256 for name in names])
            for group, names in groups.items()
        }

    def can_run(self, components: Sequence[str], /) -> bool:
        """Return whether everything that these components need to run on a GPU is installed."""
        return not self._to_install(components, runtime=True, lean=False)

    def announce(
        self, components: Sequence[str], *, runtime: bool, lean: bool = False, verb: str
    ) -> None:
        """Tell the user what must be installed for `components`, and its size.

        The message starts with `verb`, such as "installing" or "would install".
        """
        if names := self._to_install(components, runtime, lean):
            packages = [self.pins.packages[name] for name in names]
            parts = ["the compiler"] if self._absent(()) else []
            parts += [name for name in components if self._to_install([name], runtime, lean)]
            events.note(
                f"{verb} {', '.join(parts)} of ROCm {self.rocm} into {self.home}: "
                f"{format_size(sum(p.size for p in packages))} to download, "
                f"up to {format_size(sum(p.installed_size for p in packages))} on disk"
            )

    def provide(
        self, components: Sequence[str], /, *, runtime: bool = False, lean: bool = False
    ) -> Toolchain:
        """Install any missing `components`, repair the toolchain if it was moved, and return it."""
        is_current = self.stored.is_linkable and self.stored.has_run_directory
        may_improve = not (is_current or self.read_only) and files.is_writable(self.home)
        if self._to_install(components, runtime, lean) or self._was_moved() or may_improve:
            from hipbuild.rocm.toolchain.debian.unpack import make_linkable

            self._check_may_change()
            with record.lock_for(self.home):
                record.check_is_free_or_managed(self.home)
                # Another process may have done some of the work by now.
                if record.provider_of(self.home) == "debian":
                    self.stored = read_record(self.home / record.FILE_NAME, _DebianRecord)
                if self._was_moved():
                    self._relocate()
                if not self.stored.is_linkable:
                    with record.tree_of(self.home).recording_changes():
                        make_linkable(self.home)
                    self._save(is_linkable=True)
                if names := self._to_install(components, runtime, lean):
                    self.announce(components, runtime=runtime, lean=lean, verb="installing")
                    # On a machine with a GPU, skipping the kernels would only mean downloading the
                    # package again soon.
                    self._install(names, with_kernels=not lean or bool(find_devices()))
                if not self.stored.has_run_directory:
                    with record.tree_of(self.home).recording_changes():
                        fill_run_directory(self.home)
                    self._save(has_run_directory=True)
        return self._toolchain_in(self.home)

    def view(self, components: Sequence[str], directory: Path, /) -> Toolchain:
        """Return a toolchain that exposes only the compiler and `components`.

        It is a tree of symlinks, created in `directory`. Missing components are installed first.
        """
        toolchain = self.provide(components, lean=True)
        make_view(self.home, self.pins, components, directory)
        return replace(self._toolchain_in(directory), linked_root=toolchain.root)

    def _toolchain_in(self, directory: Path) -> Toolchain:
        toolchain = read_toolchain(directory / "usr", rocm=self.rocm)
        private_dir = self.home / PRIVATE_DIR
        # Use the real library directory, since CMake packages compute their prefix from it.
        return replace(toolchain, library_dir=directory / LIBRARY_DIR, private_dir=private_dir)

    def _absent(self, components: Sequence[str]) -> list[str]:
        return self._to_install(components, runtime=False, lean=True)

    def _to_install(self, components: Sequence[str], runtime: bool, lean: bool) -> list[str]:
        """Return the names of the packages that must still be unpacked for `components`.

        Unless `lean` is set, this includes packages that were unpacked without their GPU kernels.
        """
        pins = self.pins
        stored = self.stored
        wanted = pins.packages_for(components, runtime=runtime)
        installed = set(stored.unpacked)
        if lean:
            linked = pins.packages_for(components)
            wanted = [n for n in wanted if n in linked or pins.packages[n].size < _LARGE_PACKAGE]
        else:
            installed -= set(stored.without_kernels)
        return [name for name in wanted if name not in installed]

    def _was_moved(self) -> bool:
        with suppress(
            OSError
        ):  # Another path to the same directory, such as an automount, is fine.
            return not self.home.samefile(self.stored.location)
        return self.stored.location != str(self.home)

    def _check_may_change(self) -> None:
        if self.read_only:
            moved = f"was moved from {self.stored.location}"
            problem = moved if self._was_moved() else "is incomplete"
            raise MissingError(
                "read-only-toolchain",
                f"the shared toolchain {self.home} {problem}",
                hint=f"ask its owner to run: HIPBUILD_TOOLCHAIN_DIR={self.home.parent} "
                "hipbuild toolchain install",
            )
        if platform.machine() != "x86_64":
            raise MissingError(
                "no-fitting-toolchain",
                f"the managed ROCm is for x86_64, and this machine is {platform.machine()}",
                hint="specify a ROCm for this machine with --rocm",
            )

    def _save(self, **changes: object) -> None:
        changed = msgspec.structs.replace(self.stored, **changes)
        write_record(self.home / record.FILE_NAME, changed)
        self.stored = changed

    def _relocate(self) -> None:
        from hipbuild.rocm.toolchain.debian.unpack import point_programs_at_loader

        events.note(f"repairing {self.home}, which was moved from {self.stored.location}")
        with record.tree_of(self.home).recording_changes():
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
        # Do not rewrite an installed library, since a build may be reading it.
        parts |= {name: "kernels" for name in names if name in self.stored.unpacked}
        with record.tree_of(self.home).recording_changes():
            version_file = self.home / "usr/.info/version"
            if not version_file.exists():
                files.write_atomically(version_file, f"{self.rocm}\n".encode())
            archives = Archives(self.settings, self.pins.snapshot)
            batch.install(archives, parts, self._note_unpacked)

    def _note_unpacked(self, name: str, skipped_kernels: bool) -> None:
        others = tuple(other for other in self.stored.without_kernels if other != name)
        self._save(
            unpacked=tuple(dict.fromkeys((*self.stored.unpacked, name))),
            without_kernels=(*others, name) if skipped_kernels else others,
            has_run_directory=False,
        )
