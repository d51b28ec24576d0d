"""What can be told of a project by reading its build files. Nothing of it is run."""

import email
import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import filterfalse, islice
from pathlib import Path

from hipbuild.base.toml import read_toml
from hipbuild.rocm.toolchain.inventory import component_names

_LEFT_OUT = re.compile(r"\..*|_?build.*|dist|node_modules|tests?|examples?|docs?")
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "wheelhouse.json")
_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MOST_FILES = 5000
_HEAD = 1 << 18
_FOR_HIP = r"(?:\w+_)?(?:HIP|HIPBLAS|ROCM)(?:_(?:BACKEND|ENABLED?|SUPPORT))?"
_FOR_CUDA = r"(\w+_)?(FORCE|BUILD|WITH|USE|ENABLE)_(?!NO_|ONLY_CPU)(\w+_)?CUDA"
_TURNS_OFF = re.compile(r"(^|_)(DISABLE|EXCLUDE|NO|SKIP|WITHOUT)_")
_FOR_TARGETS = r"\w*(?:ARCH|TARGET|GFX|GPU)\w*"
# Those that every build is given already.
_USUAL_TARGET_NAMES = {
    "AMDGPU_TARGETS",
    "CMAKE_HIP_ARCHITECTURES",
    "GPU_TARGETS",
    "GPU_ARCHS",
    "PYTORCH_ROCM_ARCH",
}
_NAMES_HIP = re.compile(r"(?i)(?<![a-z])(hip(cc|ify)?|rocm|amdgpu|amdclang)(?![a-z])|\bgfx\d{2}")
_INCLUDES_HIP = re.compile(r"""#\s*include\s*[<"](hip|hsa|roc(?!k))""")
_READS_VARIABLE = re.compile(r"""(?:getenv|environ\.get|environ|env\w*)\s*[(\[]\s*["'](\w+)["']""")
# What the includes of a component are called, where that is not its name.
_HEADER_FOLDERS = {"thrust": "rocthrust", "cub": "hipcub"}


class Survey:
    """The build files of the project in `folder`, and guesses made from them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / "pyproject.toml"
        self._pyproject = read_toml(file, code="bad-project") if file.is_file() else {}
        self._setup_py = _head_of(folder / "setup.py")
        self._metadata = email.message_from_string(_head_of(folder / "PKG-INFO"))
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
            self._metadata["Name"],
            project.get("name") if isinstance(project, dict) else None,
            *re.findall(r"""setup\(\s*name\s*=\s*["']([^"']+)""", self._setup_py),
            *re.findall(r"(?im)^\s*project\s*\(\s*\"?([\w.-]+)", self.cmake_lists),
            self.folder.resolve().name,
        )
        tidy = (re.sub(r"[^A-Za-z0-9._]+", "-", str(name)).strip("._-") for name in names if name)
        return next(filter(None, tidy), "project")

    @property
    def version(self) -> str | None:
        """The version that an sdist states."""
        return self._metadata["Version"]

    @cached_property
    def _includes(self) -> str:
        heads = (_head_of(path) for path in self._files if path.suffix in _SOURCES)
        return "\n".join(line for head in heads for line in re.findall(r"#\s*include.*", head))

    @property
    def has_cuda(self) -> bool:
        """Whether it has CUDA sources, or calls CUDA."""
        by_name = any(path.suffix in (".cu", ".cuh") for path in self._files)
        return by_name or bool(re.search(r"\bcuda(_runtime\w*)?\.h", self._includes))

    @property
    def compiles_at_run_time(self) -> bool:
        """Whether its kernels are text for hipRTC, and no file of it is compiled as HIP."""
        has_hip_files = any(path.suffix == ".hip" for path in self._files)
        rules = "\n".join([self._cmake, self.makefile, self._setup_py])
        compiles_hip = re.search(r"hip::device|hipcc|offload-arch|LANGUAGES?\s[^)]*HIP", rules)
        compiles_hip = compiles_hip or re.search(r"enable_language\s*\(\s*HIP|hip_add_", rules)
        return "hiprtc" in self._includes and not (has_hip_files or compiles_hip)

    @property
    def may_have_hip(self) -> bool:
        """Whether anything suggests code for AMD's GPUs. In doubt, the build's checks will tell."""
        if len(self._files) == _MOST_FILES or any(path.suffix == ".hip" for path in self._files):
            return True
        if _INCLUDES_HIP.search(self._includes) or (self.uses_torch and self.has_cuda):
            return True  # torch translates CUDA by itself.
        rules = "\n".join([self._cmake, self.makefile, _without_comments(self._setup_py)])
        has_sources = any(path.suffix in _SOURCES for path in self._files)
        return bool(_NAMES_HIP.search(rules)) and (has_sources or not self.is_python_package)

    def setup_variables(self) -> dict[str, str]:
        """Return the variables with which a setup.py is told to compile for ROCm, and for what."""
        variables = {}
        for name in sorted(set(_READS_VARIABLE.findall(self._setup_py)) - _USUAL_TARGET_NAMES):
            if re.fullmatch(r"\w*FORCE_BUILD", name):  # Else it downloads a wheel.
                variables[name] = "TRUE"
            elif re.fullmatch(r"(\w+_)?(USE|WITH|ENABLE|BUILD|FORCE)_(HIP|ROCM)", name):
                variables[name] = "1"
            elif self.uses_torch and re.fullmatch(_FOR_CUDA, name):
                variables[name] = "1"  # To torch, ROCm is CUDA, and this machine has no GPU.
            elif re.fullmatch(r"\w*(HIP|ROCM|AMDGPU|GFX)\w*_(ARCH\w*|TARGETS?)", name):
                has_semicolons = re.search(r"""split\(["'];""", self._setup_py)
                variables[name] = "{targets}" if has_semicolons else "{targets:comma}"
        return variables

    @property
    def components(self) -> list[str]:
        """The ROCm components that its build files and includes name."""
        includes = self._includes
        text = "\n".join([self._cmake, self.makefile, self._setup_py, includes])
        found = {n for n in component_names() if re.search(rf"(?i)(\b|-l){re.escape(n)}\b", text)}
        found |= {name for folder, name in _HEADER_FOLDERS.items() if f"<{folder}/" in includes}
        if re.search(r"find_package\s*\(\s*ROC[Mm]", self._cmake):
            found.add("rocm-cmake")
        return sorted(found)

    def cmake_defines(self) -> dict[str, bool | str]:
        """Return the CMake variables that turn HIP on and pass the targets."""
        switches = re.findall(rf"(?i:option)\s*\(\s*({_FOR_HIP})\s", self._cmake)
        defines: dict[str, bool | str] = {name: not _TURNS_OFF.search(name) for name in switches}
        # Else the artifact would need the CPU of the machine that built it.
        defines |= dict.fromkeys(
            re.findall(r"(?i:option)\s*\(\s*(\w+_NATIVE)\s", self._cmake), False
        )
        backends = r"(?i:set)\s*\(\s*(\w*BACKEND)\s[^)]*CACHE[^)]*\b((?i:hip|rocm))\b"
        defines |= dict(re.findall(backends, self._cmake)) | self._choices_of_hip()
        settable = re.findall(
            rf"(?i:set)\s*\(\s*({_FOR_TARGETS})\s[^)]*\bgfx\d[^)]*CACHE", self._cmake
        )
        defines |= {name: "{targets}" for name in settable if name not in _USUAL_TARGET_NAMES}
        has_hip_language = re.search(r"(?i:enable_language|project)\s*\([^)]*\bHIP\b", self._cmake)
        if "hip::device" in self._cmake and not has_hip_language:
            defines["CMAKE_CXX_COMPILER"] = "{clang}"
        return defines

    def _choices_of_hip(self) -> dict[str, str]:
        """Return each cached string that has HIP among its values, with that value."""
        choices: dict[str, str] = {}
        listed = re.findall(r"CACHE\s+(\w+)\s+PROPERTY\s+STRINGS\s([^)]*)", self._cmake)
        compared = re.findall(r"\b(\w*BACKEND)\s+STREQUAL\s+([^\s)]+)", self._cmake)
        for name, values in (*listed, *compared):
            found = re.search(r"\b(\w+_)?(?i:hip|rocm)\b", values)
            if found and re.search(rf"(?i:set)\s*\(\s*{name}\s[^)]*CACHE", self._cmake):
                choices.setdefault(name, found[0])
        return choices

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
