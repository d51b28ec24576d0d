"""Run the user's uv on a project, and query what its lock file installs."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hipbuild.base import events, process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import MissingError
from hipbuild.base.lockfile import LockedPackage, read_lock
from hipbuild.base.network.indexes import credential_variables
from hipbuild.base.settings.forms import BOOLEANS
from hipbuild.rocm.torch.packages import is_rocm_build
from hipbuild.tools.use.formats.markers import MACHINES, ROCM_PLATFORM, Machine, machines_of
from hipbuild.tools.use.formats.requirements import file_name_in
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject

# These variables would prevent `uv lock` from updating the lock file.
_UNSET = ("UV_FROZEN", "UV_LOCKED")

_Packages = set[LockedPackage]


@dataclass(frozen=True)
class ProjectUv:
    """Runs uv commands on a project.

    It keeps the user's uv settings, so that their own `uv run` accepts the resulting lock file.
    """

    directory: Path
    root: Path
    """The workspace root, or the project's directory if it is not in a workspace."""
    script: Path | None = None
    offline: bool = False

    @classmethod
    def of(cls, project: Pyproject, *, offline: bool = False) -> "ProjectUv":
        """Return a runner for a project or a script."""
        script = project.file if project.is_script else None
        return cls(project.directory, project.root.directory, script, offline)

    @property
    def venv(self) -> Path:
        """The path of the project's virtual environment, which may not exist yet."""
        return self.root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")

    @property
    def lock_file(self) -> Path:
        """The path of uv.lock, or of a script's lock."""
        return Path(f"{self.script}.lock") if self.script else self.root / "uv.lock"

    def python(self) -> str | None:
        """Return the Python of the project's venv, or else the one that uv finds."""
        venv_python = self.venv / "bin/python"
        if venv_python.exists() and not self.script:
            return str(venv_python)
        result = self._run(["python", "find", *(self._script_flags or ["--system"])], {})
        return result.stdout.strip() if result.ok else None

    def lock(self, refreshed: Sequence[str], urls: Mapping[str, str]) -> None:
        """Run `uv lock`, bypassing uv's cache for the packages in `refreshed`.

        `urls` maps index names to URLs with credentials, which uv gets as environment variables.
        """
        flags = ["--offline"] if self.offline else [f"--refresh-package={n}" for n in refreshed]
        variables: dict[str, str] = {}
        for name, url in urls.items():
            parts = urlsplit(url)
            values = (unquote(parts.username or ""), unquote(parts.password or ""))
            variables.update(zip(credential_variables(name), values, strict=True))
        with events.task("locking"):
            result = self._run(["lock", *self._script_flags, *flags], variables)
        if not result.ok:
            hint = "fix what uv reports; --dry-run shows the edits"
            if "No solution found" in result.stderr:
                hint = (
                    "loosen the requirement that uv reports, or build a version that satisfies it"
                )
            message = "`uv lock` failed; the project was not modified"
            raise MissingError("lock-failed", message, detail=result.stderr, hint=hint)

    def locked(self) -> list[LockedPackage]:
        """Return the packages in the lock file, or an empty list if there is no lock file."""
        return read_lock(self.lock_file)

    def installed_by(self, flags: Sequence[str]) -> list[LockedPackage]:
        """Return the locked packages that `uv sync` would install with `flags`, on any platform.

        `flags` are arguments such as `--extra rocm`. The default groups are left out. A version
        that is locked from two indexes is returned once for each index.
        """
        scope = self._script_flags or ["--no-default-groups", "--no-emit-workspace"]
        # A pylock.toml export would name the index, but makes uv download files that have no hash.
        arguments = ["export", "--frozen", "--no-hashes", "--no-annotate", "--no-header"]
        result = self._run([*arguments, *scope, *flags], {})
        if "conflict" in result.stderr and not result.ok:
            return []  # The selection includes conflicting extras, so it cannot be installed.
        if not result.ok:
            message = f"uv failed to read {self.lock_file}"
            raise MissingError("lock-failed", message, detail=result.stderr, hint="run `uv lock`")
        locked = self.locked()
        installed = []
        for line in result.stdout.splitlines():
            requirement, _, marker = line.removeprefix("-e ").partition(" ; ")
            matching = (package for package in locked if _is_exported_as(package, requirement))
            installed += [replace(package, marker=marker or None) for package in matching]
        return installed

    def installs(
        self, project: Pyproject, minor: int
    ) -> tuple[_Packages, dict[tuple[str, int], _Packages]]:
        """Return the locked packages for AMD GPUs, and those for every other configuration.

        The first result is what the project's selected extra or group installs on Linux x86-64 with
        Python 3.`minor`. The second has an entry for each other combination of workspace member,
        extra or group, platform and Python, with keys such as ("the extra cpu on macOS", 12).
        """
        place = project.place
        machines = [machine for machine in MACHINES if machine[1] in project.python_minors]
        rocm: _Packages = set()
        others = {}
        for member, part in _parts(project):
            flags = part.flags if member is project else [*part.flags, "--package", member.name]
            installed = self.installed_by(flags)
            if member is project and (part == place.part or not place.is_optional):
                rocm |= _installed_on((ROCM_PLATFORM, minor), installed)
            if member is project:
                is_rocm = place.part in project.included_by(part)
            else:
                is_rocm = any(
                    package.name == "torch" and is_rocm_build(package) for package in installed
                )
            skipped = machines_of(place.marker) if is_rocm or not place.is_optional else ()
            title = str(part) if member is project else f"{part} of {member.name}"
            for machine in machines:
                if machine not in skipped:
                    platform, python = machine
                    others[f"{title} on {platform}", python] = _installed_on(machine, installed)
        return rocm, others

    @property
    def _script_flags(self) -> list[str]:
        return ["--script", str(self.script)] if self.script else []

    def _run(self, arguments: list[str], variables: Mapping[str, str]) -> process.ProcessResult:
        uv = shutil.which("uv") or bundled("uv")
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        command = [uv, "--no-progress", "--color=never", "--project", self.directory, *arguments]
        return process.run(command, cwd=self.directory, env={**inherited, **variables})


def is_offline(setting: bool) -> bool:
    """Return whether uv must stay offline, because of hipbuild's setting or UV_OFFLINE."""
    return setting or BOOLEANS.get(os.environ.get("UV_OFFLINE", "").lower(), False)


def _parts(project: Pyproject) -> Iterator[tuple[Pyproject, Place]]:
    # If the whole project is for ROCm, then so is the workspace that shares its lock.
    members = project.other_members() if project.place != Place() else []
    for member in (project, *members):
        places = (place for place, entries in member.lists() if entries or not place.is_optional)
        yield from ((member, place) for place in dict.fromkeys(places))


def _installed_on(machine: Machine, packages: Sequence[LockedPackage]) -> _Packages:
    return {package for package in packages if machine in machines_of(package.marker)}


def _is_exported_as(package: LockedPackage, requirement: str) -> bool:
    is_pin = requirement == f"{package.name}=={package.version}"
    is_path = (
        file_name_in(requirement) == file_name_in(package.source) and not package.is_from_index
    )
    return is_pin or is_path or requirement.startswith(f"{package.name} @ ")
