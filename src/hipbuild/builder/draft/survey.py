"""Infer how a project is built from its build files and #includes, without running its code."""

import email
import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import filterfalse, islice
from pathlib import Path

from hipbuild.builder.draft.cmake import CMakeProject
from hipbuild.builder.draft.make import Makefile
from hipbuild.builder.draft.python_build import PythonBuild
from hipbuild.builder.draft.reading import facts, read_start, without_comments
from hipbuild.rocm.toolchain.inventory import component_names

BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt", "Makefile")
"""The files that mark a directory as a project that hipbuild can build."""
# A PEP 517 backend may run one of these.
_OTHER_BUILD_FILES = ("meson.build", "meson.options", "meson_options.txt", "build.rs")
_SKIPPED = re.compile(r"\..*|_?build([-._].*)?|dist|node_modules|tests?|examples?|docs?")
_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "wheelhouse.json")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")
_MAX_FILES = 5000
_MENTIONS_HIP = re.compile(r"(?i)(?<![a-z])(hip(cc|ify)?|rocm|amdgpu|amdclang)(?![a-z])|\bgfx\d{2}")
_INCLUDES_HIP = re.compile(r"""#\s*include\s*[<"](hip|hsa|roc(?!k))""")
_COMPILES_HIP = re.compile(
    r"hip::device|hipcc|offload-arch|LANGUAGES?\s[^)]*HIP|enable_language\s*\(\s*HIP|hip_add_"
)
_PARENT_DIRECTORY = re.compile(r"""(?m)(^|[\s"'(=]|[)}]/)\.\.([/"')\s]|$)|\.parent\.parent\b""")


class Survey:
    """Facts about the project in `directory`, inferred from its build files and sources.

    `root` is the top of the source. It is searched too if the build files refer to a parent
    directory, as when a package in `python/` compiles `../kernels`.
    """

    def __init__(self, directory: Path, root: Path, default_name: str) -> None:
        self.directory = directory
        self._default_name = default_name
        self._metadata = email.message_from_string(read_start(directory / "PKG-INFO"))
        searched = root if refers_to_parent(directory) else directory
        self._files = list(islice(filter(Path.is_file, _walk(searched)), _MAX_FILES))
        self.python = PythonBuild(directory)
        self.cmake = CMakeProject(directory, self._files)
        self.makefile = Makefile(directory)

    @property
    def has_native_build(self) -> bool:
        """Whether the project has a CMakeLists.txt or a Makefile."""
        return bool(self.cmake.top or self.makefile.text)

    @property
    def is_python_package(self) -> bool:
        """Whether the project builds a wheel: it has a setup.py, a backend or a `[project]` table.

        The exception is a native project whose pyproject.toml is only for its helper scripts.
        """
        pyproject = self.python.pyproject
        backend = str(pyproject.get("build-system", ""))
        is_only_for_scripts = self.cmake.top and re.search("poetry|flit", backend)
        has_default_backend = "project" in pyproject and not self.has_native_build
        has_backend = backend and not is_only_for_scripts
        return bool(self.python.setup_py or has_backend or has_default_backend)

    @property
    def unsupported_build_system(self) -> str | None:
        """The name of the project's build system if hipbuild does not support it, or None."""
        systems: dict[str, str] = facts()["unsupported"]
        return next((systems[name] for name in systems if (self.directory / name).is_file()), None)

    @property
    def subprojects(self) -> list[str]:
        """The subdirectories that have a build file, nearest first."""
        found = {path.parent for path in self._files if path.name in BUILD_FILES}
        ordered = sorted(found - {self.directory}, key=lambda path: (len(path.parts), path))
        return [os.path.relpath(path, self.directory) for path in ordered]

    @cached_property
    def uses_torch(self) -> bool:
        """Whether the project compiles against torch."""
        finds_torch = re.search(r"(?i)find_package\s*\(\s*Torch\b", self.cmake.text)
        return self.python.uses_torch or bool(finds_torch)

    @property
    def name(self) -> str:
        """The name that the project declares, or else that of its directory."""
        project = self.python.pyproject.get("project")
        names = (
            self._metadata["Name"],
            project.get("name") if isinstance(project, dict) else None,
            *re.findall(r"""setup\(\s*name\s*=\s*["']([^"']+)""", self.python.setup_py),
            *re.findall(r"(?im)^\s*project\s*\(\s*\"?([\w.-]+)", self.cmake.top),
            self._default_name,
        )
        valid = (re.sub(r"[^A-Za-z0-9._]+", "-", str(name)).strip("._-") for name in names if name)
        return next(filter(None, valid), "project")

    @property
    def version(self) -> str | None:
        """The version in an sdist's metadata."""
        return self._metadata["Version"]

    @property
    def has_sources(self) -> bool:
        """Whether the project has any C, C++, CUDA or HIP files."""
        return self._has_suffix(*_SOURCE_SUFFIXES)

    @property
    def has_cuda(self) -> bool:
        """Whether the project has CUDA sources, or includes CUDA's headers."""
        includes_cuda = re.search(r"\bcuda(_runtime\w*)?\.h", self._includes)
        return self._has_suffix(".cu", ".cuh") or bool(includes_cuda)

    @property
    def compiles_at_run_time(self) -> bool:
        """Whether the kernels are strings for hipRTC, and no file is compiled as HIP."""
        if self._has_suffix(".hip") or (self.uses_torch and self._has_suffix(".cu")):
            return False
        return "hiprtc" in self._includes and not _COMPILES_HIP.search(self._build_rules)

    @property
    def may_have_hip(self) -> bool:
        """Whether the project may contain code for AMD GPUs. If in doubt, this is True."""
        if len(self._files) == _MAX_FILES or self._has_suffix(".hip"):
            return True
        if _INCLUDES_HIP.search(self._includes):
            return True
        if self.uses_torch and self.has_cuda:
            return True  # torch translates CUDA to HIP.
        mentions_hip = bool(_MENTIONS_HIP.search(self._build_rules))
        return mentions_hip and (self.has_sources or not self.is_python_package)

    @property
    def components(self) -> list[str]:
        """The ROCm components that the build files and the includes mention."""
        text = f"{self._build_rules}\n{self._includes}"
        found = {n for n in component_names() if re.search(rf"(?i)(\b|-l){re.escape(n)}\b", text)}
        # CUDA's libraries matter only if their includes are translated. Otherwise they belong to
        # another backend. Thrust and CUB have the same paths on both.
        is_translated = self.uses_torch or "hipify" in self._build_rules.lower()
        for start, component in facts()["headers"].items():
            is_included = re.search(rf"""[<"]{re.escape(start)}""", self._includes)
            if is_included and (is_translated or start.endswith("/")):
                found.add(component)
        if re.search(r"find_package\s*\(\s*ROC[Mm]", self.cmake.text):
            found.add("rocm-cmake")
        return sorted(found)

    def _has_suffix(self, *suffixes: str) -> bool:
        return any(path.suffix in suffixes for path in self._files)

    @cached_property
    def _includes(self) -> str:
        """The distinct `#include` lines of all source files."""
        sources = (read_start(path) for path in self._files if path.suffix in _SOURCE_SUFFIXES)
        return "\n".join({line for text in sources for line in re.findall(r"#\s*include.*", text)})

    @cached_property
    def _build_rules(self) -> str:
        """The text of all build files."""
        others = (read_start(path) for path in self._files if path.name in _OTHER_BUILD_FILES)
        return "\n".join([self.cmake.text, self.makefile.text, self.python.text, *others])


def refers_to_parent(directory: Path) -> bool:
    """Return whether a project's top-level build files have a path that leaves its directory."""
    texts = (without_comments(read_start(directory / name)) for name in BUILD_FILES)
    # `cd build && cmake ..` comes back to the project.
    lines = (line for text in texts for line in text.splitlines() if "cmake" not in line)
    return any(map(_PARENT_DIRECTORY.search, lines))


def _walk(top: Path) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(top):
        if directory != str(top) and any(marker in names for marker in _OUTPUT_MARKERS):
            subdirectories.clear()
        else:
            subdirectories[:] = sorted(filterfalse(_SKIPPED.fullmatch, subdirectories))
            yield from (Path(directory, name) for name in sorted(names))
