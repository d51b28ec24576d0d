"""What can be told of a project by reading its build files. Nothing of it is run."""

import os
import re
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path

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


class Survey:
    """The build files of the project in `folder`, and guesses made from them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / "pyproject.toml"
        self._pyproject = read_toml(file, code="bad-project") if file.is_file() else {}
        self._setup_py = _head_of(folder / "setup.py")
        self.cmake_lists = _head_of(folder / "CMakeLists.txt")
        self._files = list(islice(filter(Path.is_file, _walk(folder)), _MOST_FILES))
        scripts = [p for p in self._files if p.name == "CMakeLists.txt" or p.suffix == ".cmake"]
        self._cmake = _without_comments("\n".join(map(_head_of, scripts)))
        makefiles = (_head_of(folder / name) for name in _MAKEFILES)
        self.makefile = _without_comments(next(filter(None, makefiles), "")).replace("\\\n", " ")
        assigned = re.findall(r"(?m)^(?:export\s+)?(\w+)\s*[:?]?=[ \t]*(.*?)\s*$", self.makefile)
        self._make_values: dict[str, str] = dict(reversed(assigned))

    @property
    def is_python_package(self) -> bool:
        """Whether it builds a wheel. A pyproject.toml may only be there for tools or scripts."""
        backend = str(self._pyproject.get("build-system", ""))
        builds_code = not self.cmake_lists or not re.search("poetry|flit", backend)
        is_alone = "project" in self._pyproject and not (self.cmake_lists or self.makefile)
        return bool(self._setup_py or (backend and builds_code) or is_alone)

    @property
    def uses_torch(self) -> bool:
        """Whether it compiles against torch."""
        finds_torch = re.search(r"(?i)find_package\s*\(\s*Torch\b", self._cmake)
        return "cpp_extension" in self._setup_py or bool(finds_torch)

    @property
    def name(self) -> str:
        """The name that the project gives itself, or else that of its folder."""
        project = self._pyproject.get("project")
        names = (
            project.get("name") if isinstance(project, dict) else None,
            *re.findall(r"""setup\(\s*name\s*=\s*["']([^"']+)""", self._setup_py),
            *re.findall(r"(?im)^\s*project\s*\(\s*\"?([\w.-]+)", self.cmake_lists),
            self.folder.resolve().name,
        )
        tidy = (re.sub(r"[^A-Za-z0-9._]+", "-", str(name)).strip("._-") for name in names if name)
        return next(filter(None, tidy), "project")

    @property
    def components(self) -> list[str]:
        """The ROCm components that its build files and includes name."""
        heads = (_head_of(path) for path in self._files if path.suffix in _SOURCES)
        includes = "\n".join(line for head in heads for line in re.findall(r"#\s*include.*", head))
        text = "\n".join([self._cmake, self.makefile, self._setup_py, includes])
        found = {n for n in component_names() if re.search(rf"(?i)(\b|-l){re.escape(n)}\b", text)}
        if re.search(r"find_package\s*\(\s*ROC[Mm]", self._cmake):
            found.add("rocm-cmake")
        if self.uses_torch and re.search(r"ATen/(cuda|hip)/", includes):
            found |= {*_BEHIND_ATEN}
        return sorted(found)

    def cmake_defines(self) -> dict[str, bool | str]:
        """Return the CMake variables that turn HIP on and pass the targets."""
        switches = re.findall(rf"(?i:option)\s*\(\s*({_FOR_HIP})\s", self._cmake)
        defines: dict[str, bool | str] = {name: not _TURNS_OFF.search(name) for name in switches}
        settable = re.findall(
            rf"(?i:set)\s*\(\s*({_FOR_TARGETS})\s[^)]*\bgfx\d[^)]*CACHE", self._cmake
        )
        defines |= {name: "{targets}" for name in settable if name not in _USUAL_TARGET_NAMES}
        has_hip_language = re.search(r"(?i:enable_language|project)\s*\([^)]*\bHIP\b", self._cmake)
        if "hip::device" in self._cmake and not has_hip_language:
            defines["CMAKE_CXX_COMPILER"] = "{clang}"
        return defines

    @property
    def cmake_installs(self) -> bool:
        """Whether CMake installs any of its targets."""
        return bool(re.search(r"(?i)install\s*\(\s*TARGETS", self._cmake))

    @property
    def cmake_programs(self) -> list[str]:
        """The programs that CMake builds."""
        return re.findall(r"(?i:add_executable)\s*\(\s*([\w.-]+)\s", self._cmake)

    def make_variables(self) -> dict[str, str]:
        """Return placeholders for the Makefile's variables that name targets or a ROCm."""
        variables = {}
        for name, value in sorted(self._make_values.items()):
            if re.fullmatch(r"(gfx[\w:+-]+[ ;,]*)+", value):
                flag = rf"""--(offload-arch|amdgpu-target)=["']?\$[({{]{name}[)}}]"""
                has_commas = "," in value or re.search(flag, self.makefile)
                otherwise = "" if ";" in value else ":space"
                form = ":comma" if has_commas else otherwise
                variables[name] = f"{{targets{form}}}"
            elif re.fullmatch(r"(--(offload-arch|amdgpu-target)=\S+\s*)+", value):
                variables[name] = "--offload-arch={targets:comma}"
            elif re.fullmatch(r"/opt/rocm[\w./+-]*", value):
                variables[name] = re.sub(r"^/opt/rocm[-\d.]*(/hip)?", "{rocm}", value)
        return variables

    @property
    def make_prefix_name(self) -> str | None:
        """The variable that says where `make install` puts things, if there is such a goal."""
        names = (n for n in ("PREFIX", "prefix") if re.search(rf"\$[({{]{n}\b", self.makefile))
        return next(names, None) if re.search(r"(?m)^install\s*:", self.makefile) else None

    @property
    def make_programs(self) -> list[str]:
        """The files with no suffix that a rule with `-o` makes."""
        rules = re.findall(r"(?m)^([^\s:=][^:=\n]*):(?!=).*\n((?:\t.*\n?)+)", self.makefile)
        goals = " ".join(goal for goal, commands in rules if re.search(r"\s-o\b", commands))
        for _ in range(5):
            goals = re.sub(r"\$[({](\w+)[)}]", lambda v: self._make_values.get(v[1], v[0]), goals)
        return [word for word in goals.split() if re.fullmatch(r"([\w.-]+/)*[\w-]+", word)]


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        if folder != str(top) and any(marker in names for marker in _OUTPUT_MARKERS):
            folders.clear()
        else:
            folders[:] = sorted(filterfalse(_LEFT_OUT.fullmatch, folders))
            yield from (Path(folder, name) for name in sorted(names))


def _head_of(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD)


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)
