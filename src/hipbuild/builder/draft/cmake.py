"""Read a project's CMake files and presets."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from hipbuild.builder.draft.reading import (
    HIP_SWITCH,
    PRESET_TARGET_VARIABLES,
    is_negative,
    read_start,
    without_comments,
)

_Defines = dict[str, bool | str]

_TARGETS_VARIABLE = r"\w*(?:ARCH|TARGET|GFX|GPU)\w*"
_HIP_PRESET = re.compile(r"(?i)(?<![a-z])(hip|rocm)(?![a-z])")
_UNSUITABLE_PRESET = re.compile(r"(?i)debug|windows|msvc|nvidia|cuda|test|san\b")


class _Preset(msgspec.Struct, rename="camel"):
    name: str
    hidden: bool = False
    inherits: str | list[str] = []
    cache_variables: dict[str, Any] = {}


class CMakeProject:
    """The CMake files of the project in a directory."""

    def __init__(self, directory: Path, files: Sequence[Path]) -> None:
        self._directory = directory
        self.top = read_start(directory / "CMakeLists.txt")
        """The project's own CMakeLists.txt, or an empty string."""
        scripts = (p for p in files if p.name == "CMakeLists.txt" or p.suffix == ".cmake")
        self.text = without_comments("\n".join(map(read_start, scripts)))

    @property
    def has_install_step(self) -> bool:
        """Whether CMake installs any targets."""
        return bool(re.search(r"(?i)install\s*\(\s*TARGETS", self.text))

    @property
    def programs(self) -> list[str]:
        """The names of the executables that the CMake files define."""
        return re.findall(r"(?i:add_executable)\s*\(\s*([\w.-]+)\s", self.text)

    def defines(self, *, uses_torch: bool) -> _Defines:
        """Return the CMake variables that enable HIP and pass the targets."""
        switches = self._options(HIP_SWITCH)
        defines: _Defines = {name: not is_negative(name) for name in switches}
        if not uses_torch:  # With torch, the switch for CUDA also controls the HIP build.
            defines |= dict.fromkeys(self._cuda_switches(switches), False)
        defines |= self._backend_choices()
        defines |= self._preset_variables()
        # Otherwise the artifact would require the CPU of the machine that built it.
        defines |= dict.fromkeys(self._options(r"\w+_NATIVE"), False)
        with_targets = rf"(?i:set)\s*\(\s*({_TARGETS_VARIABLE})\s[^)]*\bgfx\d[^)]*CACHE"
        for name in re.findall(with_targets, self.text):
            if name not in PRESET_TARGET_VARIABLES:
                defines[name] = "{targets}"
        has_hip_language = re.search(r"(?i:enable_language|project)\s*\([^)]*\bHIP\b", self.text)
        if "hip::device" in self.text and not has_hip_language:
            defines["CMAKE_CXX_COMPILER"] = "{clang}"
        return defines

    def _options(self, pattern: str, default: str = "") -> list[str]:
        """Return the names of the `option()`s that match the regex `pattern`.

        If `default` is given, the option's default value must match that regex too.
        """
        rest = rf'"[^"]*"\s+{default}\s*\)' if default else ""
        return re.findall(rf"(?i:option)\s*\(\s*({pattern})\s+{rest}", self.text)

    def _cuda_switches(self, hip_switches: Sequence[str]) -> list[str]:
        """Return the default-on CUDA options that should be turned off for a HIP build.

        `hip_switches` are the project's options for HIP. If it has none, the result is empty.
        """
        hip = "|".join(hip_switches)
        names = []
        for name in self._options(r"(?:\w+_)?CUDA", "(?i:ON|TRUE)") if hip else ():
            # In `if(USE_CUDA) if(USE_HIP)`, HIP compiles the CUDA code, and needs both.
            nested = rf"(?is)\bif\s*\(\s*{name}\s*\)(?:(?!else|endif).)*?\bif\s*\(\s*({hip})\s*\)"
            is_required = re.search(rf"{nested}(?!\s*message\s*\(\s*FATAL)", self.text)
            if not (is_negative(name) or is_required):
                names.append(name)
        return names

    def _backend_choices(self) -> dict[str, str]:
        """Return each cache variable that selects a backend, with the value that selects HIP."""
        choices: dict[str, str] = {}
        listed = re.findall(r"CACHE\s+(\w+)\s+PROPERTY\s+STRINGS\s([^)]*)", self.text)
        compared = re.findall(r"\b(\w*BACKEND)\s+STREQUAL\s+([^\s)]+)", self.text)
        for name, values in (*listed, *compared):
            found = re.search(r"\b(\w+_)?(?i:hip|rocm)\b", values)
            if found and re.search(rf"(?i:set)\s*\(\s*{name}\s[^)]*CACHE", self.text):
                choices.setdefault(name, found[0])
        in_help = r"(?i:set)\s*\(\s*(\w*BACKEND)\s[^)]*CACHE[^)]*\b((?i:hip|rocm))\b"
        return dict(re.findall(in_help, self.text)) | choices

    def _preset_variables(self) -> _Defines:
        """Return the cache variables of the project's CMake preset for HIP, if it has one.

        Compilers, paths and targets are left out, because hipbuild chooses those.
        """
        presets = _read_presets(self._directory / "CMakePresets.json")
        names = [n for n in presets if _HIP_PRESET.search(n) and not _UNSUITABLE_PRESET.search(n)]
        if not names:
            return {}
        plainest = min(names, key=lambda name: (presets[name].hidden, len(name)))
        defines: _Defines = {}
        for name, entry in _inherited_variables(plainest, presets).items():
            value = entry.get("value") if isinstance(entry, dict) else entry
            if name.startswith("CMAKE_") or name in PRESET_TARGET_VARIABLES:
                continue
            if isinstance(value, str) and re.fullmatch(r"(gfx[\w:+-]+;?)+", value):
                defines[name] = "{targets}"
            elif isinstance(value, bool) or re.fullmatch(r"[^/${}]+", str(value or "")):
                defines[name] = value if isinstance(value, bool) else str(value)
        return defines


def _read_presets(path: Path) -> dict[str, _Preset]:
    try:
        presets = json.loads(read_start(path))["configurePresets"]
        return {preset.name: preset for preset in msgspec.convert(presets, list[_Preset])}
    except (ValueError, LookupError, TypeError, msgspec.ValidationError):
        return {}  # There are no presets, or none that CMake could use either.


def _inherited_variables(name: str, presets: dict[str, _Preset]) -> dict[str, Any]:
    """Return a CMake preset's cache variables, including inherited ones.

    The preset overrides its parents, and an earlier parent overrides a later one.
    """
    if name not in presets:
        return {}
    preset = presets[name]
    others = {key: value for key, value in presets.items() if key != name}  # Ends a cycle.
    variables: dict[str, Any] = {}
    parents = [preset.inherits] if isinstance(preset.inherits, str) else preset.inherits
    for parent in reversed(parents):
        variables |= _inherited_variables(parent, others)
    return variables | preset.cache_variables
