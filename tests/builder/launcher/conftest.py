import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.device_code import code_objects, section
from support.project import PROJECTS
from support.wheels import unpacked

STEPS = {
    "cmake": '[cmake.define]\nFACTOR = "{option.factor}"\n'
    'CMAKE_HIP_FLAGS = "-nogpuinc {option.extra}"',
    "make": '[make.variables]\nFACTOR = "{option.factor}"\nEXTRA = "{option.extra}"\n'
    '[binary]\nfiles.lib = ["libpasses.so"]',
}


@dataclass
class Built:
    artifact: dict
    library: bytes
    code: list
    journal: list
    """The launcher's log lines, each with an outcome, a pass and a file name."""

    def passes(self, outcome):
        return sorted(
            rest for first, _, rest in (x.partition(" ") for x in self.journal) if first == outcome
        )

    def machine_code(self, target):
        return [
            [section(b[target], name) for name in (".text", ".rodata", ".note")] for b in self.code
        ]


@pytest.fixture
def build(hipbuild, rocm, cache, shared_cache, tmp_path, monkeypatch):
    """Build the project `passes` into one artifact. No compiled code is cached yet."""
    monkeypatch.delenv("HIPBUILD_COMPILER_CACHE")
    (shared_cache / "memo").mkdir(exist_ok=True)
    cache.mkdir()
    (cache / "memo").symlink_to(shared_cache / "memo")  # Run the self-test only once.
    shutil.copytree(PROJECTS / "passes", "passes")

    def run(arch, *flags, step="make", top='precompile = ["include/common.h"]'):
        Path("passes.toml").write_text(
            f'schema = 1\nname = "passes"\nkind = "binary"\nsource.path = "passes"\n{top}\n'
            'verify = { device-code = ["lib/*"], skip-load = ["*"] }\n'
            f'options = {{ factor.default = 2, extra.default = "" }}\n{STEPS[step]}'
        )
        artifact = hipbuild.binary("passes.toml", "--fat", *flags, arch=arch)
        log = Path(re.search("log: (.*)", hipbuild.last.err)[1]).read_text()
        journal = re.sub(r"(?m)^(launcher: \w+ \w+ ).*/", r"\1", log)
        shutil.rmtree(tmp_path / "unpacked", ignore_errors=True)
        library = (unpacked(artifact, tmp_path / "unpacked") / "lib/libpasses.so").read_bytes()
        lines = [
            x for x in re.findall("^launcher: (.*)", journal, re.MULTILINE) if "CMake" not in x
        ]
        return Built(artifact, library, code_objects(rocm, library), lines)

    return run
