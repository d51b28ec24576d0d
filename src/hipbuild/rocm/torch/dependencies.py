"""Find torch's requirements among the installed packages."""

from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# torch starts without these, and their versions differ from Python to Python. In the key they
# would give each Python's wheel its own version. A build that uses one has to require it.
_LEFT_OUT = ("networkx", "setuptools")


def find_dependencies(path: Sequence[str], python: str) -> tuple[dict[str, str], list[str]]:
    """Return the versions of torch's requirements, and the quoted paths of them and of torch."""
    needed = _torch_and_its_requirements(path, python)
    versions = {name: needed[name].version for name in sorted(needed) if name != "torch"}
    paths = [quote(bytes(top)) for each in needed.values() for top in _top_level_paths(each)]
    return versions, paths


def _torch_and_its_requirements(path: Sequence[str], python: str) -> dict[str, Distribution]:
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    found: dict[str, Distribution] = {}
    waiting, seen = [("torch", "")], set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen or name in _LEFT_OUT:
            continue
        seen.add(wanted)
        installed = next(iter(distributions(name=name, path=list(path))), None)
        if installed is None:
            continue
        found[name] = installed
        for text in installed.requires or ():
            try:
                need = Requirement(text)
            except InvalidRequirement:
                continue
            if not need.marker or need.marker.evaluate(markers | {"extra": extra}):
                waiting += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    return found


def _top_level_paths(package: Distribution) -> Iterator[Path]:
    # A distribution's or conda's package may have no list of files, but names its modules.
    names = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
    for module in (package.read_text("top_level.txt") or "").split():
        names |= {module, f"{module}.py"}
    paths = (Path(str(package.locate_file(name))) for name in sorted(names))
    yield from (path for path in paths if path.exists())
