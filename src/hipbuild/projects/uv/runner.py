"""Run the project's own uv, and read what it has locked."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from hipbuild.base import events, process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import redact
from hipbuild.base.toml import read_toml
from hipbuild.network.indexes import credential_variables
from hipbuild.projects.uv.place import Place
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.pytorch.packages import among
from hipbuild.settings.forms import BOOLEANS
from hipbuild.settings.model import Settings

# They would keep `uv lock` from writing.
_UNSET = ("UV_FROZEN", "UV_LOCKED")


class _Package(msgspec.Struct, rename="kebab"):
    name: str
    version: str = ""
    source: dict[str, object] = {}
    optional_dependencies: dict[str, object] = {}
    dev_dependencies: dict[str, object] = {}


@dataclass(frozen=True)
class Locked:
    """A package in uv.lock."""

    name: str
    version: str
    source: str
    marker: str | None = field(default=None, compare=False)
    """Where it is installed, if it is part of one selection."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def is_exported_as(self, requirement: str) -> bool:
        """Tell whether `uv export` means this package by a pin, a URL or a path."""
        is_its_path = requirement.removeprefix("./") == self.source
        is_its_url = requirement.startswith(f"{self.name} @ ")
        return requirement == f"{self.name}=={self.version}" or is_its_url or is_its_path

    @property
    def is_rocm(self) -> bool:
        """Whether its version or its source names ROCm."""
        return "rocm" in self.version or bool(
            re.search(r"rocm[\d./-]|(amd|radeon)\.com", self.source)
        )


@dataclass(frozen=True)
class ProjectUv:
    """Runs uv with the user's own settings, so that the lock is what their `uv run` expects."""

    folder: Path
    root: Path
    """The folder of its workspace, or else its own."""
    settings: Settings
    script: Path | None = None

    @classmethod
    def of(cls, project: Pyproject, settings: Settings) -> "ProjectUv":
        """Return the one for a project or a script."""
        script = project.file if project.is_script else None
        return cls(project.folder, project.root.folder, settings, script)

    @property
    def venv(self) -> Path:
        """The folder of the project's environment, which may not exist yet."""
        return self.root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")

    @property
    def lock_file(self) -> Path:
        """The path of uv.lock, or of a script's lock."""
        return Path(f"{self.script}.lock") if self.script else self.root / "uv.lock"

    def python(self) -> str | None:
        """Return the Python of the project's venv, or else the one that uv finds."""
        own = self.venv / "bin/python"
        if own.exists() and not self.script:
            return str(own)
        result = self._run(["python", "find", *(self._for_script or ["--system"])], {})
        return result.stdout.strip() if result.ok else None

    def lock(self, fresh: Sequence[str], urls: Mapping[str, str]) -> None:
        """Lock, reading the pages of `fresh` again. `urls`, by index, may hold credentials."""
        offline = is_offline(self.settings)
        flags = ["--offline"] if offline else [f"--refresh-package={name}" for name in fresh]
        with events.task("locking"):
            result = self._run(["lock", *self._for_script, *flags], _credentials(urls))
        if not result.ok:
            hint = "do as uv says; --dry-run shows the edits"
            if "No solution found" in result.stderr:
                hint = "loosen the requirement that uv names, or build a version that meets it"
            message = "uv could not lock the project, which is left as it was"
            raise MissingError("lock-failed", message, detail=result.stderr, hint=hint)

    def locked(self) -> list[Locked]:
        """Return the packages in the lock, or none if there is no lock."""
        return [
            Locked(each.name, each.version, redact(" ".join(map(str, each.source.values()))))
            for each in self._packages()
        ]

    def members(self) -> dict[str, list[Place]]:
        """Return the members of the locked workspace, each with its extras and groups."""
        table = read_toml(self.lock_file, code="bad-project")
        names = table.get("manifest", {}).get("members", ())
        return {
            each.name: [
                *(Place(extra=name) for name in each.optional_dependencies),
                *(Place(group=name) for name in each.dev_dependencies),
            ]
            for each in self._packages()
            if each.name in names
        }

    def installed_by(self, flags: Sequence[str]) -> list[Locked]:
        """Return what the lock installs with these flags alone, on any platform.

        A version that the lock has from two indexes is returned once for each.
        """
        own = self._for_script or ["--no-default-groups", "--no-emit-workspace"]
        # For pylock.toml, which names the index, uv would download each file that has no hash.
        words = ["export", "--frozen", "--no-hashes", "--no-annotate", "--no-header"]
        result = self._run([*words, *own, *flags], {})
        if "conflict" in result.stderr and not result.ok:
            return []  # It takes in two extras that exclude each other, so nobody installs it.
        if not result.ok:
            message = f"uv could not read {self.lock_file}"
            raise MissingError("lock-failed", message, detail=result.stderr, hint="run `uv lock`")
        packages, installed = self.locked(), []
        for line in result.stdout.splitlines():
            requirement, _, marker = line.removeprefix("-e ").partition(" ; ")
            named = (each for each in packages if each.is_exported_as(requirement))
            installed += [replace(each, marker=marker or None) for each in named]
        return installed

    def installed_by_any(self, project: Pyproject) -> list[Locked]:
        """Return what the lock installs with any of the project's extras and groups."""
        places = dict.fromkeys(
            place for place, entries in project.lists() if entries or not place.is_optional
        )
        return [package for place in places for package in self.installed_by(place.flag)]

    @property
    def _for_script(self) -> list[str]:
        return ["--script", str(self.script)] if self.script else []

    def _packages(self) -> list[_Package]:
        file = self.lock_file
        try:
            table = read_toml(file, code="bad-project") if file.exists() else {}
            return msgspec.convert(table.get("package", []), list[_Package])
        except msgspec.ValidationError as error:
            hint = "restore it, or delete it and run `uv lock`"
            raise InputError("bad-project", f"{file} is damaged: {error}", hint=hint) from error

    def _run(self, arguments: list[str], variables: Mapping[str, str]) -> process.ProcessResult:
        uv = shutil.which("uv") or bundled("uv")
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        command = [uv, "--no-progress", "--color=never", "--project", self.folder, *arguments]
        return process.run(command, cwd=self.folder, env={**inherited, **variables})


def is_offline(settings: Settings) -> bool:
    """Tell whether uv is to stay offline, by hipbuild's setting or by its own variable."""
    return settings.offline or BOOLEANS.get(os.environ.get("UV_OFFLINE", "").lower(), False)


def cuda_builds(locked: Collection[Locked], rocm_index: str | None) -> list[Locked]:
    """Return NVIDIA's packages, and those of torch's family that no ROCm index supplied."""
    names = [each.name for each in locked]
    homes = {each.source for each in locked if each.name == "torch" and each.is_rocm}
    homes.add((rocm_index or "").rstrip("/"))
    family, nvidias = ["torch", *among(names, "companions")], among(names, "cuda")

    def is_for_cuda(each: Locked) -> bool:
        return not (each.is_rocm or each.source.rstrip("/") in homes or "+cpu" in each.version)

    found = (p for p in locked if p.name in nvidias or (p.name in family and is_for_cuda(p)))
    return sorted(found, key=str)


def _credentials(urls: Mapping[str, str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for name, url in urls.items():
        parts = urlsplit(url)
        if parts.username is not None:
            values = (unquote(parts.username), unquote(parts.password or ""))
            variables.update(zip(credential_variables(name), values, strict=True))
    return variables
