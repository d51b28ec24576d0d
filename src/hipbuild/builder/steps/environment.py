"""The environment of a build step: hipbuild's variables, plus those that the user allows."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipbuild.base import process
from hipbuild.builder.plan.model import Plan
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.steps.gpu_tools import TARGET_LIST
from hipbuild.builder.steps.isolation import has_network
from hipbuild.builder.steps.launching import Launcher, path_maps
from hipbuild.builder.steps.running import run_step
from hipbuild.builder.steps.workspace import StartedStep, Workspace
from hipbuild.recipe.model import FETCHED_DIR, CMakeStep, DefiningStep, MakeStep, Step
from hipbuild.recipe.placeholders import expand
from hipbuild.rocm.toolchain.model import Toolchain
from hipbuild.wheelhouse.pinned import Pinned

# 1980-01-01, the earliest timestamp that a zip file can store.
EPOCH = 315532800

_TARGET_NAMES = ("GPU_TARGETS", "AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES")
_TARGET_VARIABLES = (*_TARGET_NAMES, "PYTORCH_ROCM_ARCH", "GPU_ARCHS")
_INCLUDES = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"
_LAUNCHERS = tuple(f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "HIP"))
_KEEP_FLAGS = Path(__file__).with_name("keep_flags.cmake")
_SEARCH_PATHS = ("PATH", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "COMPILER_PATH")
_HIP_FLAG_LISTS = ("HIPFLAGS", "HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND")
_FLAG_LISTS = ("CPPFLAGS", "LDFLAGS", *_HIP_FLAG_LISTS)


@dataclass
class BuildOutput:
    """What the build steps produce, apart from installed files: requirement pins and the wheel."""

    requirements: Pinned = field(default_factory=Pinned)
    """The build requirements that were installed."""
    wheel: Path | None = None


@dataclass(frozen=True, kw_only=True)
class BuildEnvironment:
    """The workspace, toolchain and variables that a build's steps run with."""

    plan: Plan
    workspace: Workspace
    project: Path
    toolchain: Toolchain | None
    jobs: int
    launcher: Launcher | None
    cuts_network: bool
    resolver: Resolver
    output: BuildOutput = field(default_factory=BuildOutput)

    def make_venv(self) -> None:
        """Create the build's venv, which is first on PATH in every step."""
        self.resolver.uv.make_venv(self.workspace / "venv", self.plan.machine.python.executable)

    @property
    def build_dir(self) -> Path:
        """CMake's build directory."""
        return self.workspace / "build"

    @property
    def prefix(self) -> Path:
        """The directory that programs are installed into before they are archived."""
        return self.workspace / "install"

    @property
    def reaches_network(self) -> bool:
        """Whether the steps can reach the network."""
        return not self.cuts_network and has_network()

    @property
    def python(self) -> Path:
        """The Python of the build's venv."""
        return self.workspace / "venv/bin/python"

    @property
    def site_packages(self) -> Path:
        """The site-packages directory of the build's venv."""
        version = self.plan.machine.python.version
        return self.workspace / "venv/lib/python{}.{}/site-packages".format(*version)

    @property
    def nominal_prefix(self) -> Path:
        """The value of CMAKE_INSTALL_PREFIX.

        It is the same for every build, because projects embed it in their files. DESTDIR redirects
        the installation into the workspace.
        """
        return Path("/opt", self.plan.recipe.name)

    def run(
        self,
        title: str,
        command: process.Command,
        variables: Mapping[str, str],
        *,
        cwd: Path | None = None,
        repeat: Sequence[str] = (),
    ) -> None:
        """Run a build step's command, and record it so that `hipbuild shell` can rerun it.

        If `repeat` is given, it is recorded instead of `command`.
        """
        cwd = cwd or self.project
        step = StartedStep(title, tuple(repeat or map(str, command)), dict(variables))
        self.workspace.steps.append(step)
        run_step(title, command, cwd, variables, self.workspace, cut_network=self.cuts_network)

    @property
    def placeholders(self) -> dict[str, str]:
        """The value of each placeholder that a recipe may use."""
        paths = {
            "source": self.project,
            "build": self.build_dir,
            "prefix": self.prefix,
            "python": self.python,
        }
        if self.toolchain:
            paths |= {"rocm": self.toolchain.root, "clang": self.toolchain.clang}
        return {**self.plan.values, **{name: str(path) for name, path in paths.items()}}

    def placeholders_for(self, step: Step) -> dict[str, str]:
        """Return the placeholder values for a step. For make, {clang} is a compiler wrapper."""
        # Only CMake has a separate setting for a compiler launcher.
        if self.launcher and self.toolchain and isinstance(step, MakeStep):
            return self.placeholders | {"clang": str(self.launcher.clang)}
        return self.placeholders

    def variables(self, step: Step) -> dict[str, str]:
        """Return the environment variables for a step.

        The recipe's values take priority over hipbuild's, and hipbuild's over the user's. Search
        paths and flag lists are combined instead.
        """
        values = self.placeholders_for(step)
        machine = self.plan.machine
        layers = [machine.variables, self._for_rocm(), self._for_any_build()]
        if self.launcher and machine.host:
            # CMake has its own launcher setting. For other tools, CC and CXX are wrappers.
            wrap_host = not isinstance(step, CMakeStep)
            layers.append(self.launcher.variables(machine.host, wrap_host=wrap_host))
        layers.append({name: expand(value, values) for name, value in step.env.items()})
        variables = {"PATH": _user_path(), **machine.python.environment}
        for layer in layers:
            for name, value in layer.items():
                variables[name] = _merge_variable(name, value, variables.get(name))
        return variables

    def defines(self, step: DefiningStep) -> list[str]:
        """Return CMake's -D arguments.

        Most compiler flags are passed in environment variables instead, because few projects parse
        quoted arguments in CMAKE_ARGS correctly.
        """
        defines = {
            f"CMAKE_{language}_FLAGS_INIT": shlex.join(path_maps(self.workspace.root, None))
            for language in ("C", "CXX")
        }
        from_recipe = {
            name: expand(value, self.placeholders) for name, value in step.define.items()
        }
        includes = (str(_KEEP_FLAGS), from_recipe.pop(_INCLUDES, None))
        defines[_INCLUDES] = ";".join(filter(None, includes))
        for name in self.plan.recipe.fetched:
            defines[f"FETCHCONTENT_SOURCE_DIR_{name.upper()}"] = str(
                self.project / FETCHED_DIR / name
            )
        variables = self.variables(step)
        # CMake reads these variables too, but a setup.py that finds ccache would override them.
        defines |= {name: variables[name] for name in _LAUNCHERS if name in variables}
        if self.toolchain:
            clang = str(self.toolchain.clang)
            defines |= dict.fromkeys(_TARGET_NAMES, self.plan.values["targets"]) | {
                "ROCM_PATH": str(self.toolchain.root),
                "CMAKE_HIP_COMPILER": clang,
                "CMAKE_HIP_COMPILER_ROCM_ROOT": str(self.toolchain.root),
                # CMake's compiler identification bypasses the launcher and needs no HIP headers.
                # Parsing them would take most of a small project's configure time.
                "CMAKE_HIP_COMPILER_ID_FLAGS_ALWAYS": "-nogpuinc",
                # GCC's and clang's LTO formats are incompatible, and pybind11 enables LTO by
                # default.
                "CMAKE_INTERPROCEDURAL_OPTIMIZATION": "OFF",
            }
            if from_recipe.get("CMAKE_CXX_COMPILER", variables.get("CXX")) == clang:
                defines["CMAKE_CXX_FLAGS_INIT"] = variables["HIPFLAGS"]
        return [f"-D{name}={_for_cmake(value)}" for name, value in (defines | from_recipe).items()]

    @property
    def _path_maps(self) -> list[str]:
        return path_maps(self.workspace.root, self.toolchain)

    def _for_rocm(self) -> Mapping[str, str]:
        if not (self.toolchain and self.plan.machine.host):
            return {}
        flags = [*self.toolchain.hip_flags(self.plan.machine.host), *self._path_maps]
        flags += self.plan.machine.code_format.flags
        return {
            **self.toolchain.environment(),
            **dict.fromkeys(_HIP_FLAG_LISTS, shlex.join(flags)),
            **dict.fromkeys(_TARGET_VARIABLES, self.plan.values["targets"]),
            "HCC_AMDGPU_TARGET": self.plan.values["targets:comma"],
            "LDFLAGS": shlex.join(self.toolchain.link_flags()),
            "PATH": str(self.toolchain.root / "bin"),
            # clang looks here first for the program that resolves `--offload-arch=native`.
            "COMPILER_PATH": str(self.workspace / "tools"),
            "ROCM_TARGET_LST": str(self.workspace / "tools" / TARGET_LIST),
        }

    def _for_any_build(self) -> Mapping[str, str]:
        workspace, host = self.workspace, self.plan.machine.host
        variables = {
            "PATH": f"{self.python.parent}{os.pathsep}{workspace / 'tools'}",
            "VIRTUAL_ENV": workspace / "venv",
            "CMAKE_PREFIX_PATH": self.site_packages,
            "HOME": None if "HOME" in self.plan.machine.variables else workspace / "home",
            "RUSTUP_HOME": _rustup_home(),
            "TMPDIR": workspace / "tmp",
            "LC_ALL": "C.UTF-8",
            "TZ": "UTC",
            "SOURCE_DATE_EPOCH": EPOCH,
            "PYTHONHASHSEED": 0,
            "PYTHONUNBUFFERED": 1,
            # Projects run git for their version, and must not find a repository above the cache.
            "GIT_CEILING_DIRECTORIES": workspace.root,
            "SETUPTOOLS_SCM_PRETEND_VERSION": self.plan.source.supplied_version,
            "CC": host.cc if host else None,
            "CXX": host.cxx if host else None,
            # Setting CFLAGS instead would make setuptools drop its default -O3.
            "CPPFLAGS": shlex.join(self._path_maps),
            # A project's own use of ccache would not track all the files that assembly includes.
            "CCACHE_DISABLE": 1,
            "CMAKE_GENERATOR": "Ninja",
            # CMake 4 rejects projects with a lower minimum, which many vendored projects have.
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
            "CMAKE_BUILD_PARALLEL_LEVEL": self.jobs,
            "MAX_JOBS": self.jobs,
            "MAKEFLAGS": f"-j{self.jobs}",
            "SKBUILD_BUILD_DIR": workspace / "wheel-build",
        }
        return {name: str(value) for name, value in variables.items() if value is not None}


def _for_cmake(value: str) -> str:
    # CMake strips trailing whitespace from a value, and then one pair of enclosing single quotes.
    return f"'{value}'" if re.fullmatch(r"'.*'|.*\s", value, re.DOTALL) else value


def _rustup_home() -> Path | None:
    # The cargo on PATH is often rustup's proxy, which would look for its toolchain in our HOME.
    home = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")  # noqa: PTH111
    return Path(home).absolute() if os.access(home, os.R_OK) else None


def _user_path() -> str:
    # The user's PATH provides git, make, perl and binutils, possibly from an environment module.
    directories = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(directory for directory in directories if directory.startswith("/"))


def _merge_variable(name: str, value: str, previous: str | None) -> str:
    if previous and name in _SEARCH_PATHS:
        return f"{value}{os.pathsep}{previous}"
    return f"{previous} {value}" if previous and name in _FLAG_LISTS else value
