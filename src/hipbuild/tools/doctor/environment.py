"""A project's Python environment: its interpreter, installed packages and lockfile."""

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
from hipbuild.rocm.torch.packages import (
    device_extra,
    mentions_rocm,
    multi_arch_index,
    pytorch_index,
)
from hipbuild.tools.doctor.finding import shell_command
from hipbuild.tools.doctor.installed import InstalledPackage, packages_on
from hipbuild.tools.use.uv.commands import sync_command
from hipbuild.tools.use.uv.place import Place
from hipbuild.tools.use.uv.pyproject import Pyproject
from hipbuild.tools.use.uv.rocm_place import find_rocm_place
from hipbuild.tools.use.uv.runner import ProjectUv


class Environment:
    """The Python environment to examine, and the commands that can repair it.

    `devices` are all the GPUs in this machine. `selected` are the GPUs that packages are checked
    against: those given with --arch, or by default the visible devices.
    """

    def __init__(
        self,
        directory: Path,
        settings: Settings,
        selected: Sequence[Device],
        devices: Sequence[Device],
    ) -> None:
        if not directory.is_dir():
            hint = "specify a project directory or a virtual environment"
            raise InputError("bad-project", f"directory not found: {directory}", hint=hint)
        self.settings = settings
        self.selected = selected
        self.devices = devices
        self.project = _read_project(directory) if _is_uv_project(directory) else None
        self.uv = ProjectUv(directory, self.project.root.directory if self.project else directory)
        parent_venvs = () if self.project else (parent / ".venv" for parent in directory.parents)
        candidates = (self.uv.venv, directory, directory / "venv", *parent_venvs)
        venvs = (str(venv) for venv in candidates if os.access(venv / "pyvenv.cfg", os.F_OK))
        requested = settings.python or next(venvs, None)
        python = find_interpreter(requested, directory)
        # A project that uv does not manage may use the active venv, or a module's torch.
        is_active = python.torch or {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
        self.is_venv_missing = not requested and bool(self.project or not is_active)
        # If the venv is missing, ignore the fallback interpreter's packages: they are unrelated.
        self.python = replace(python, path=(), torch=None) if self.is_venv_missing else python

    @cached_property
    def packages(self) -> list[InstalledPackage]:
        """The installed packages."""
        return packages_on(self.python.path)

    @cached_property
    def locked(self) -> list[LockedPackage]:
        """The packages in the project's uv.lock."""
        return self.uv.locked() if self.project else []

    @property
    def locked_for_rocm(self) -> list[LockedPackage]:
        """The locked packages of the project's ROCm extra or group. Without one, all of uv.lock."""
        place = self.project.place if self.project else Place()
        return self.uv.installed_by(place.flags) if place.is_optional else self.locked

    @cached_property
    def _runtimes(self) -> list[Runtime]:
        return runtimes_for(self.python, self.settings)

    def runtime_for(self, needs: Needs) -> RuntimeEnvironment:
        """Return the Python, torch and ROCm that would load a binary with these `needs`."""
        return choose_environment(self.python, needs, self._runtimes, is_builder=False)

    def in_project(self, *commands: str) -> str:
        """Return one shell command that runs `commands` in the project directory."""
        cd = [] if self.uv.directory == Path.cwd() else [shell_command("cd", self.uv.directory)]
        return " && ".join([*cd, *commands])

    def pip(self, *arguments: str) -> str:
        """Return a `pip install` command, or `uv pip install` if the venv has no pip."""
        if self.python.seems_to_have("pip"):
            return shell_command(self.python.executable, "-m", "pip", "install", *arguments)
        return shell_command("uv", "pip", "install", "--python", self.python.executable, *arguments)

    @property
    def _own_torch_index(self) -> str | None:
        urls = map(self.project.location_of, self.project.torch_sources) if self.project else ()
        return next((redact(url) for url in urls if mentions_rocm(url)), None)

    @property
    def sync(self) -> str:
        """The `uv sync` command that installs the project's ROCm packages for the examined GPUs."""
        groups = self.project.target_groups if self.project else []
        target = next(
            (device.build_target for device in self.selected if device.build_target in groups), None
        )
        return (
            sync_command(self.project, target, in_project_directory=True)
            if self.project
            else "uv sync"
        )

    def install_device_packages_command(self, torch: Torch, gpus: Sequence[Target]) -> str:
        """Return a command that installs AMD's per-GPU kernel packages for the installed torch."""
        url = self._own_torch_index or multi_arch_index(torch.version)
        if self.project:
            arch = ",".join(gpu.processor for gpu in gpus)
            use = shell_command("hipbuild", "use", "--torch-index", url, "--arch", arch)
            return self.in_project(use, self.sync)
        extras = ",".join(device_extra(gpu) for gpu in gpus)
        return self.pip("--index-url", url, f"torch[{extras}]=={torch.version}")

    def install_rocm_torch_command(self, *, reinstall: bool = False) -> str:
        """Return a command that installs a ROCm torch, preferring the project's own index."""
        url = self._own_torch_index or pytorch_index(candidates_for(self.settings, None)[0].rocm)
        if not self.project:
            return self.pip("--force-reinstall", "--index-url", url, "torch")
        use = shell_command("hipbuild", "use", "--upgrade", "--torch-index", url)
        return self.in_project(use, f"{self.sync} --reinstall" if reinstall else self.sync)


def _read_project(directory: Path) -> Pyproject:
    """Read pyproject.toml, and select the extra or group that has the ROCm dependencies."""
    project = Pyproject.read(directory)
    with suppress(InputError):  # The project has no such extra or group, or more than one.
        return project.at(find_rocm_place(project, Place(), None))
    return project


def _is_uv_project(directory: Path) -> bool:
    """Return whether uv manages the project. pip and conda projects have a pyproject.toml too."""
    file = directory / "pyproject.toml"
    table = read_toml(file, code="bad-project") if file.exists() else {}
    tools = table.get("tool")
    has_lock = any(os.access(path / "uv.lock", os.F_OK) for path in (directory, *directory.parents))
    return "project" in table and (has_lock or (isinstance(tools, dict) and "uv" in tools))
