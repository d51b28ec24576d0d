"""A project's Python, what is installed for it, and what its lock says."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import LockedPackage
from hipbuild.base.redaction import redact
from hipbuild.base.settings.model import Settings
from hipbuild.base.toml import read_toml
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.gpu.targets.detection.device import Device
from hipbuild.gpu.targets.target import Target
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.rocm.runtime.choice import choose_environment, runtimes_for
from hipbuild.rocm.runtime.model import Runtime, RuntimeEnvironment
from hipbuild.rocm.toolchain.inventory import candidates_for
from hipbuild.rocm.torch.installed import Torch
from hipbuild.rocm.torch.packages import device_extra, multi_arch_index, names_rocm, pytorch_index
from hipbuild.tools.doctor.finding import line_of
from hipbuild.tools.doctor.installed import InstalledPackage, packages_on
from hipbuild.tools.use.uv.commands import sync_command
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject
from hipbuild.tools.use.uv.rocm_place import find_rocm_place
from hipbuild.tools.use.uv.runner import ProjectUv


class Environment:
    """A project's Python, held against the GPUs that are `meant`, of the machine's `devices`."""

    def __init__(
        self, folder: Path, settings: Settings, meant: Sequence[Device], devices: Sequence[Device]
    ) -> None:
        if not folder.is_dir():
            hint = "name a project's folder, or a venv"
            raise InputError("bad-project", f"there is no folder {folder}", hint=hint)
        self.settings = settings
        self.meant = meant
        self.devices = devices
        self.project = _at_rocms_place(Pyproject.read(folder)) if _is_uv_project(folder) else None
        self.uv = ProjectUv(folder, self.project.root.directory if self.project else folder)
        above = () if self.project else (each / ".venv" for each in folder.parents)
        places = (self.uv.venv, folder, folder / "venv", *above)
        venvs = (str(venv) for venv in places if os.access(venv / "pyvenv.cfg", os.F_OK))
        asked = settings.python or next(venvs, None)
        python = find_interpreter(asked, folder)
        # A project that uv does not manage may live in an active venv, or on a module's torch.
        is_active = python.torch or {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
        self.lacks_its_venv = not asked and bool(self.project or not is_active)
        # What another Python has says nothing of the project.
        self.python = replace(python, path=(), torch=None) if self.lacks_its_venv else python

    @cached_property
    def packages(self) -> list[InstalledPackage]:
        """The installed packages."""
        return packages_on(self.python.path)

    @cached_property
    def locked(self) -> list[LockedPackage]:
        """The packages in the project's lock."""
        return self.uv.locked() if self.project else []

    @property
    def locked_for_rocm(self) -> list[LockedPackage]:
        """Those of them that are not for another backend's extra or group."""
        place = self.project.place if self.project else Place()
        return self.uv.installed_by(place.flag) if place.is_optional else self.locked

    @cached_property
    def _runtimes(self) -> list[Runtime]:
        return runtimes_for(self.python, self.settings)

    def loading(self, needs: Needs) -> RuntimeEnvironment:
        """Return the environment that would load something with these needs."""
        return choose_environment(self.python, needs, self._runtimes, is_builder=False)

    def in_project(self, *lines: str) -> str:
        """Return a shell line that runs `lines` in the project's folder."""
        elsewhere = [] if self.uv.directory == Path.cwd() else [line_of("cd", self.uv.directory)]
        return " && ".join([*elsewhere, *lines])

    def pip(self, *words: str) -> str:
        """Return a shell line for `pip install`, through uv where the venv has no pip."""
        if self.python.seems_to_have("pip"):
            return line_of(self.python.executable, "-m", "pip", "install", *words)
        return line_of("uv", "pip", "install", "--python", self.python.executable, *words)

    @property
    def _own_torch_index(self) -> str | None:
        urls = map(self.project.location_of, self.project.torch_sources) if self.project else ()
        return next((redact(url) for url in urls if names_rocm(url)), None)

    @property
    def sync(self) -> str:
        """The `uv sync` line that installs the project's ROCm part, for the GPU that is meant."""
        groups = self.project.target_groups if self.project else []
        target = next((device.needed for device in self.meant if device.needed in groups), None)
        return sync_command(self.project, target, is_there=True) if self.project else "uv sync"

    def adding_devices(self, torch: Torch, gpus: Sequence[Target]) -> str:
        """Return a shell line that adds AMD's device packages to the torch that is installed."""
        url = self._own_torch_index or multi_arch_index(torch.version)
        if self.project:
            arch = ",".join(gpu.processor for gpu in gpus)
            use = line_of("hipbuild", "use", "--torch-index", url, "--arch", arch)
            return self.in_project(use, self.sync)
        extras = ",".join(device_extra(gpu) for gpu in gpus)
        return self.pip("--index-url", url, f"torch[{extras}]=={torch.version}")

    def getting_rocm_torch(self, *, afresh: bool = False) -> str:
        """Return a shell line that installs a ROCm torch, from the project's index if it can."""
        url = self._own_torch_index or pytorch_index(candidates_for(self.settings, None)[0].rocm)
        if not self.project:
            return self.pip("--force-reinstall", "--index-url", url, "torch")
        use = line_of("hipbuild", "use", "--upgrade", "--torch-index", url)
        return self.in_project(use, f"{self.sync} --reinstall" if afresh else self.sync)


def _at_rocms_place(project: Pyproject) -> Pyproject:
    with suppress(InputError):  # It has none, or several.
        return project.at(find_rocm_place(project, Place(), None))
    return project


def _is_uv_project(folder: Path) -> bool:
    """Many a pyproject.toml is of a package that pip or conda installs."""
    file = folder / "pyproject.toml"
    table = read_toml(file, code="bad-project") if file.exists() else {}
    tools = table.get("tool")
    has_lock = any(os.access(each / "uv.lock", os.F_OK) for each in (folder, *folder.parents))
    return "project" in table and (has_lock or (isinstance(tools, dict) and "uv" in tools))
