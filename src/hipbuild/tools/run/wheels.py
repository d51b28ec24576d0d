"""Find the ROCm libraries that the wheels in a Python environment need."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base import events
from hipbuild.base.value_cache import ValueCache
from hipbuild.gpu.binaries.byte_range import MalformedError
from hipbuild.gpu.binaries.elf import read_linkage
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.rocm.interpreter import Interpreter
from hipbuild.rocm.runtime.find import torch_runtime
from hipbuild.rocm.torch.import_order import imports_torch_first
from hipbuild.rocm.torch.packages import among
from hipbuild.tools.doctor.installed import InstalledPackage, packages_on


@dataclass(frozen=True)
class RocmWheel:
    """An installed package, and the ROCm libraries that each of its files links with."""

    name: str
    files: Sequence[Needs]

    @property
    def hip_majors(self) -> set[int]:
        """The major versions of HIP that the package's files link with. There may be several."""
        return {major for file in self.files for major in file.hip_majors}


def rocm_wheels(python: Interpreter, value_cache: ValueCache) -> Iterator[RocmWheel]:
    """Yield the installed packages that need ROCm, except those that get it by importing torch."""
    has_torch_rocm = torch_runtime(python.torch) is not None
    for package in packages_on(python.path):
        if among([package.name], "own", "cuda") and (has_torch_rocm or package.name != "torch"):
            continue
        try:
            files = _rocm_libraries(package, value_cache)
        except OSError as error:
            events.warn(f"skipping {package}: {error}")
            continue
        if files and not (has_torch_rocm and imports_torch_first(package.root, list(files))):
            yield RocmWheel(str(package), [Needs(libraries=tuple(each)) for each in files.values()])


def common_needs(wheels: Sequence[RocmWheel], available: Sequence[int | None]) -> Needs:
    """Choose one major version of HIP, and return the ROCm libraries that `wheels` need for it.

    A process can load only one version of HIP, so choose the version that the most wheels support.
    A tie goes to a version that is `available`, and then to the newest.
    """
    support = Counter(major for wheel in wheels for major in wheel.hip_majors)
    major = max(support, key=lambda each: (support[each], each in available, each), default=None)
    for wheel in wheels:
        if wheel.hip_majors and major not in wheel.hip_majors:
            events.warn(f"{wheel.name} will not load: it is not compatible with HIP {major}")
    files = [file for wheel in wheels for file in wheel.files if file.hip_majors <= {major}]
    return Needs(libraries=tuple(sorted({name for file in files for name in file.libraries})))


def _rocm_libraries(package: InstalledPackage, value_cache: ValueCache) -> dict[str, list[str]]:
    """Map each of a package's binaries to the ROCm libraries it needs. The result is cached."""
    paths = [path for path in package.binary_paths() if path.is_file()]
    if not paths:
        return {}
    key = ("rocm libraries", [(str(path), path.stat().st_ctime_ns) for path in paths])
    if cached := value_cache.get(*key):
        return dict(json.loads(cached))
    bundled = {path.name for path in paths}
    files = {}
    for path in paths:
        if libraries := [name for name in needs_of_file(path).libraries if name not in bundled]:
            files[str(path).removeprefix(f"{package.root}/")] = libraries
    value_cache.put(*key, value=json.dumps(files))
    return files


def needs_of_file(path: Path) -> Needs:
    """Return the ROCm libraries that a file links with directly."""
    with suppress(MalformedError, PermissionError):
        if linkage := read_linkage(path):
            return Needs(libraries=tuple(Needs(libraries=linkage.needed).of("rocm")))
    return Needs()
