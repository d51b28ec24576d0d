"""Run the project's own uv, and read what it has locked."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from hipbuild.base import events, process
from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.redaction import redact
from hipbuild.base.toml import read_toml
from hipbuild.network.indexes import credential_variables
from hipbuild.pytorch.packages import among
from hipbuild.settings.model import Settings

# They would keep `uv lock` from writing.
_UNSET = ("UV_FROZEN", "UV_LOCKED")


class _Package(msgspec.Struct):
    name: str
    version: str = ""
    source: dict[str, object] = {}


@dataclass(frozen=True)
class Locked:
    name: str
    version: str
    source: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_rocm(self) -> bool:
        return "rocm" in self.version or bool(re.search(r"rocm[\d./-]", self.source))


@dataclass(frozen=True)
class ProjectUv:
    """With the user's own settings, so that the lock is the one that their `uv run` expects."""

    folder: Path
    root: Path
    """Of its workspace, or else its own."""
    settings: Settings

    @property
    def venv(self) -> Path:
        return self.root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")

    @property
    def lock_file(self) -> Path:
        return self.root / "uv.lock"

    def python(self) -> str | None:
        if (own := self.venv / "bin/python").exists():
            return str(own)
        result = self._run(["python", "find", "--system"], {})
        return result.stdout.strip() if result.ok else None

    def lock(self, fresh: Sequence[str], urls: Mapping[str, str]) -> None:
        """`fresh` packages' pages are read again. `urls`, by index, may hold credentials."""
        offline = self.settings.offline
        flags = ["--offline"] if offline else [f"--refresh-package={name}" for name in fresh]
        with events.task("locking"):
            result = self._run(["lock", *flags], _credentials(urls))
        if not result.ok:
            is_conflict = "No solution found" in result.stderr
            raise MissingError(
                "lock-failed",
                "uv could not lock the project, which is left as it was",
                detail=result.stderr,
                hint="loosen the requirement that uv names, or build a version that meets it"
                if is_conflict
                else "do as uv says; --dry-run shows the edits",
            )

    def locked(self) -> list[Locked]:
        file = self.lock_file
        try:
            table = read_toml(file, code="bad-project") if file.exists() else {}
            packages = msgspec.convert(table.get("package", []), list[_Package])
        except msgspec.ValidationError as error:
            hint = "restore it, or delete it and run `uv lock`"
            raise InputError("bad-project", f"{file} is damaged: {error}", hint=hint) from error
        return [
            Locked(each.name, each.version, redact(" ".join(map(str, each.source.values()))))
            for each in packages
        ]

    def _run(self, arguments: list[str], variables: Mapping[str, str]) -> process.ProcessResult:
        uv = shutil.which("uv") or bundled("uv")
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        command = [uv, "--no-progress", "--color=never", "--project", self.folder, *arguments]
        return process.run(command, cwd=self.folder, env={**inherited, **variables})


def foreign_torch(locked: Sequence[Locked]) -> Locked | None:
    return next((each for each in locked if each.name == "torch" and not each.is_rocm), None)


def cuda_builds(locked: Sequence[Locked], rocm_index: str | None) -> list[Locked]:
    """NVIDIA's packages, and those of torch's family that no ROCm index supplied."""
    names = [each.name for each in locked]
    homes = {each.source for each in locked if each.name == "torch" and each.is_rocm}
    homes.add((rocm_index or "").rstrip("/"))
    family, nvidias = ["torch", *among(names, "companions")], among(names, "cuda")
    return [
        each
        for each in locked
        if each.name in nvidias
        or (
            each.name in family
            and not (each.is_rocm or each.source.rstrip("/") in homes or "+cpu" in each.version)
        )
    ]


def _credentials(urls: Mapping[str, str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for name, url in urls.items():
        if (parts := urlsplit(url)).username is not None:
            values = (unquote(parts.username), unquote(parts.password or ""))
            variables.update(zip(credential_variables(name), values, strict=True))
    return variables
