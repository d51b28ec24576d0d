"""Read a project's Makefile."""

import re
from pathlib import Path

from hipbuild.builder.draft.reading import HIP_SWITCH, is_negative, read_start, without_comments

_NAMES = ("GNUmakefile", "makefile", "Makefile")
_MAX_NESTING = 5


class Makefile:
    """The Makefile in a directory. `text` is empty if there is none."""

    def __init__(self, directory: Path) -> None:
        texts = (read_start(directory / name) for name in _NAMES)
        self.text = without_comments(next(filter(None, texts), "")).replace("\\\n", " ")
        assigned = re.findall(r"(?m)^(?:export\s+)?(\w+)\s*[:?]?=[ \t]*(.*?)\s*$", self.text)
        self._values: dict[str, str] = dict(reversed(assigned))

    def variables(self) -> dict[str, str]:
        """Return the make variables to set: HIP switches, GPU targets and ROCm paths."""
        variables = {}
        tested = rf"(?m)^\s*(?:else\s+)?(?:ifdef\s+({HIP_SWITCH})\s*$"
        tested += rf"|ifeq\s*\(\$\(({HIP_SWITCH})\),\s*((?i:1|on|yes|true))\))"
        for defined, compared, value in re.findall(tested, self.text):
            if not is_negative(defined or compared):
                variables[defined or compared] = value or "1"
        for name, value in sorted(self._values.items()):
            if re.fullmatch(r"(gfx[\w:+-]+[ ;,]*)+", value):
                variables[name] = self._targets_placeholder(name, value)
            elif re.fullmatch(r"(--(offload-arch|amdgpu-target)=\S+\s*)+", value):
                variables[name] = "--offload-arch={targets:comma}"
            elif re.fullmatch(r"/opt/rocm[\w./+-]*", value):
                variables[name] = re.sub(r"^/opt/rocm[-\d.]*(/hip)?", "{rocm}", value)
        return variables

    def _targets_placeholder(self, name: str, default: str) -> str:
        in_one_flag = rf"""--(offload-arch|amdgpu-target)=["']?\$[({{]{name}[)}}]"""
        if "," in default or re.search(in_one_flag, self.text):
            return "{targets:comma}"
        return "{targets}" if ";" in default else "{targets:space}"

    @property
    def prefix_variable(self) -> str | None:
        """The Makefile's variable for the install prefix, or None if it has no `install` goal."""
        names = (n for n in ("PREFIX", "prefix") if re.search(rf"\$[({{]{n}\b", self.text))
        return next(names, None) if re.search(r"(?m)^install\s*:", self.text) else None

    @property
    def programs(self) -> list[str]:
        """The programs that the Makefile seems to build: goals with no suffix, made with `-o`."""
        rules = re.findall(r"(?m)^([^\s:=][^:=\n]*):(?!=).*\n((?:\t.*\n?)+)", self.text)
        goals = " ".join(goal for goal, commands in rules if re.search(r"\s-o\b", commands))
        for _ in range(_MAX_NESTING):
            goals = re.sub(r"\$[({](\w+)[)}]", lambda v: self._values.get(v[1], v[0]), goals)
        return [goal for goal in goals.split() if re.fullmatch(r"([\w.-]+/)*[\w-]+", goal)]
