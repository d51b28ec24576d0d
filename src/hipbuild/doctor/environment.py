"""A project's Python, what is installed for it, and what its lock says."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.redaction import redact
from hipbuild.base.toml import read_toml
from hipbuild.doctor.finding import line_of
from hipbuild.doctor.installed import InstalledPackage, packages_on
from hipbuild.gfx.detection.device import Device
from hipbuild.interpreter import Interpreter, find_interpreter
from hipbuild.projects.lock import Locked, ProjectUv
from hipbuild.projects.pyproject import Pyproject
from hipbuild.pytorch.packages import among, pytorch_index
from hipbuild.runtime.choice import runtimes_for
from hipbuild.runtime.model import Runtime
from hipbuild.settings.model import Settings
from hipbuild.toolchain.inventory import candidates_for


@dataclass(frozen=True, kw_only=True)
class Environment:
    settings: Settings
    project: Pyproject | None
    """None where uv does not manage it."""
    uv: ProjectUv
    python: Interpreter
    lacks_its_venv: bool
    meant: Sequence[Device]
    devices: Sequence[Device]

    @classmethod
    def of(
        cls, folder: Path, settings: Settings, meant: Sequence[Device], devices: Sequence[Device]
    ) -> "Environment":
        if not folder.is_dir():
            hint = "name a project's folder, or a venv"
            raise InputError("bad-project", f"there is no folder {folder}", hint=hint)
        project = Pyproject.read(folder) if _is_uv_project(folder) else None
        uv = ProjectUv(folder, project.root.folder if project else folder, settings)
        above = () if project else (each / ".venv" for each in folder.parents)
        places = (uv.venv, folder, folder / "venv", *above)
        venvs = (str(venv) for venv in places if os.access(venv / "pyvenv.cfg", os.F_OK))
        asked = settings.python or next(venvs, None)
        python = find_interpreter(asked, folder)
        # A project that uv does not manage may live in an active venv, or on a module's torch.
        is_active = python.torch or {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
        lacks_its_venv = not asked and bool(project or not is_active)
        return cls(
            settings=settings,
            project=project,
            uv=uv,
            # What another Python has says nothing of the project.
            python=replace(python, path=(), torch=None) if lacks_its_venv else python,
            lacks_its_venv=lacks_its_venv,
            meant=meant,
            devices=devices,
        )

    @cached_property
    def packages(self) -> list[InstalledPackage]:
        return packages_on(self.python.path)

    @cached_property
    def locked(self) -> list[Locked]:
        return self.uv.locked() if self.project else []

    @cached_property
    def runtimes(self) -> list[Runtime]:
        return runtimes_for(self.python, self.settings)

    @property
    def tritons(self) -> list[str]:
        own = among((package.name for package in self.packages), "own")
        return [name for name in own if "triton" in name]

    def in_project(self, *lines: str) -> str:
        elsewhere = [] if self.uv.folder == Path.cwd() else [line_of("cd", self.uv.folder)]
        return " && ".join([*elsewhere, *lines])

    def pip(self, *words: str) -> str:
        """A venv that uv has made has no pip."""
        if self.python.seems_to_have("pip"):
            return line_of(self.python.executable, "-m", "pip", "install", *words)
        return line_of("uv", "pip", "install", "--python", self.python.executable, *words)

    def getting_rocm_torch(self, *, afresh: bool = False) -> str:
        """From the project's own index for it, or else PyTorch's for the ROCm at hand."""
        sources = self.project.sources("torch") if self.project else []
        urls = (self.project.index_url(s.get("index")) for s in sources if self.project)
        url = next((redact(url) for url in urls if url and "rocm" in url), None)
        url = url or pytorch_index(candidates_for(self.settings, None)[0].rocm)
        if not self.project:
            return self.pip("--force-reinstall", "--index-url", url, "torch")
        use = line_of("hipbuild", "use", "--upgrade", "--torch-index", url)
        return self.in_project(use, "uv sync" + " --reinstall" * afresh)


def _is_uv_project(folder: Path) -> bool:
    """Many a pyproject.toml is of a package that pip or conda installs."""
    file = folder / "pyproject.toml"
    table = read_toml(file, code="bad-project") if file.exists() else {}
    tools = table.get("tool")
    has_lock = any(os.access(each / "uv.lock", os.F_OK) for each in (folder, *folder.parents))
    return "project" in table and (has_lock or (isinstance(tools, dict) and "uv" in tools))
