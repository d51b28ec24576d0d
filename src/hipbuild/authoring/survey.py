"""What can be told of a project by reading its build files. Nothing of it is run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from hipbuild.base.toml import read_toml
from hipbuild.toolchain.inventory import component_names

_LEFT_OUT = re.compile(r"\..*|_?build.*|dist|node_modules|tests?|examples?|docs?")
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "wheelhouse.json")
_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MOST_FILES = 5000
_HEAD = 1 << 18
_FOR_HIP = r"(?:\w+_)?(?:HIP|ROCM)"
_TURNS_OFF = re.compile(r"(^|_)(DISABLE|EXCLUDE|NO|SKIP|WITHOUT)_")
_FOR_TARGETS = r"\w*(?:ARCH|TARGET|GFX|GPU)\w*"
# Those that every build is given already.
_USUAL_TARGET_NAMES = {"AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"}
# What ATen's GPU headers include.
_BEHIND_ATEN = ("hipblas", "hipblaslt", "hipsolver", "hipsparse", "rocthrust")


@dataclass(frozen=True)
class Survey:
    folder: Path

    def text(self, name: str) -> str:
        path = self.folder / name
        return _head_of(path) if path.is_file() else ""

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        path = self.folder / "pyproject.toml"
        return read_toml(path, code="bad-project") if path.is_file() else {}

    @property
    def is_python_package(self) -> bool:
        """A pyproject.toml may only hold the settings of tools, or describe some scripts."""
        backend = str(self.pyproject.get("build-system", ""))
        builds_code = not self.text("CMakeLists.txt") or not re.search("poetry|flit", backend)
        is_alone = "project" in self.pyproject and not (
            self.text("CMakeLists.txt") or self.makefile
        )
        return bool(self.text("setup.py") or (backend and builds_code) or is_alone)

    @property
    def uses_torch(self) -> bool:
        return "cpp_extension" in self.text("setup.py") or bool(
            re.search(r"(?i)find_package\s*\(\s*Torch\b", self.cmake)
        )

    @cached_property
    def cmake(self) -> str:
        paths = (p for p in self._files if p.name == "CMakeLists.txt" or p.suffix == ".cmake")
        return _without_comments("\n".join(map(_head_of, paths)))

    @cached_property
    def makefile(self) -> str:
        text = next(filter(None, map(self.text, _MAKEFILES)), "")
        return _without_comments(text).replace("\\\n", " ")

    @property
    def name(self) -> str:
        project = self.pyproject.get("project")
        names = (
            project.get("name") if isinstance(project, dict) else None,
            *re.findall(r"""setup\(\s*name\s*=\s*["']([^"']+)""", self.text("setup.py")),
            *re.findall(r"(?im)^\s*project\s*\(\s*\"?([\w.-]+)", self.text("CMakeLists.txt")),
            self.folder.resolve().name,
        )
        tidy = (re.sub(r"[^A-Za-z0-9._]+", "-", str(name)).strip("._-") for name in names if name)
        return next(filter(None, tidy), "project")

    @property
    def components(self) -> list[str]:
        sources = "\n".join(
            line
            for path in self._files
            if path.suffix in _SOURCES
            for line in re.findall(r"#\s*include.*", _head_of(path))
        )
        named = "\n".join([self.cmake, self.makefile, self.text("setup.py"), sources])
        found = {
            n
            for n in component_names()
            if re.search(rf"(?:\b|-l){re.escape(n)}\b", named, re.IGNORECASE)
        }
        found |= {"rocm-cmake"} if re.search(r"find_package\s*\(\s*ROC[Mm]", self.cmake) else set()
        if self.uses_torch and re.search(r"ATen/(cuda|hip)/", sources):
            found |= {*_BEHIND_ATEN}
        return sorted(found)

    def cmake_defines(self) -> dict[str, bool | str]:
        switches = re.findall(rf"(?i:option)\s*\(\s*({_FOR_HIP})\s", self.cmake)
        defines: dict[str, bool | str] = {name: not _TURNS_OFF.search(name) for name in switches}
        settable = re.findall(
            rf"(?i:set)\s*\(\s*({_FOR_TARGETS})\s[^)]*\bgfx\d[^)]*CACHE", self.cmake
        )
        defines |= {name: "{targets}" for name in settable if name not in _USUAL_TARGET_NAMES}
        has_hip_language = re.search(r"(?i:enable_language|project)\s*\([^)]*\bHIP\b", self.cmake)
        if "hip::device" in self.cmake and not has_hip_language:
            defines["CMAKE_CXX_COMPILER"] = "{clang}"
        return defines

    @property
    def cmake_installs(self) -> bool:
        return bool(re.search(r"(?i)install\s*\(\s*TARGETS", self.cmake))

    @property
    def cmake_programs(self) -> list[str]:
        return re.findall(r"(?i:add_executable)\s*\(\s*([\w.-]+)\s", self.cmake)

    @cached_property
    def make_values(self) -> dict[str, str]:
        found = re.findall(r"(?m)^(?:export\s+)?(\w+)\s*[:?]?=[ \t]*(.*?)\s*$", self.makefile)
        return dict(reversed(found))

    def make_variables(self) -> dict[str, str]:
        variables = {}
        for name, value in sorted(self.make_values.items()):
            if re.fullmatch(r"(gfx[\w:+-]+[ ;,]*)+", value):
                flag = rf"""--(offload-arch|amdgpu-target)=["']?\$[({{]{name}[)}}]"""
                has_commas = "," in value or re.search(flag, self.makefile)
                form = ":comma" if has_commas else "" if ";" in value else ":space"
                variables[name] = f"{{targets{form}}}"
            elif re.fullmatch(r"(--(offload-arch|amdgpu-target)=\S+\s*)+", value):
                variables[name] = "--offload-arch={targets:comma}"
            elif re.fullmatch(r"/opt/rocm[\w./+-]*", value):
                variables[name] = re.sub(r"^/opt/rocm[-\d.]*(/hip)?", "{rocm}", value)
        return variables

    @property
    def make_prefix_name(self) -> str | None:
        """The variable that says where `make install` puts things, if there is such a goal."""
        names = (
            name for name in ("PREFIX", "prefix") if re.search(rf"\$[({{]{name}\b", self.makefile)
        )
        return next(names, None) if re.search(r"(?m)^install\s*:", self.makefile) else None

    @property
    def make_programs(self) -> list[str]:
        """The files with no suffix that a rule with `-o` makes."""
        rules = re.findall(r"(?m)^([^\s:=][^:=\n]*):(?!=).*\n((?:\t.*\n?)+)", self.makefile)
        goals = " ".join(goal for goal, commands in rules if re.search(r"\s-o\b", commands))
        for _ in range(5):
            goals = re.sub(r"\$[({](\w+)[)}]", lambda v: self.make_values.get(v[1], v[0]), goals)
        return [word for word in goals.split() if re.fullmatch(r"([\w.-]+/)*[\w-]+", word)]

    @cached_property
    def _files(self) -> list[Path]:
        def walk() -> Iterator[Path]:
            for folder, folders, names in os.walk(self.folder):
                is_output = folder != str(self.folder) and any(
                    map(names.__contains__, _OUTPUT_MARKERS)
                )
                folders[:] = [] if is_output else sorted(filterfalse(_LEFT_OUT.fullmatch, folders))
                yield from (Path(folder, name) for name in sorted(names) if not is_output)

        return list(islice(filter(Path.is_file, walk()), _MOST_FILES))


def _head_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD)


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)
