"""Find torch's requirements among the installed packages."""

from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# torch can be imported without these, and their versions differ between Python versions. If they
# were in the build key, each Python's wheel would get a different version. A build that uses one of
# them must require it.
_EXCLUDED = ("networkx", "setuptools")


def find_dependencies(path: Sequence[str], python: str) -> tuple[dict[str, str], list[str]]:
    """Find torch and its transitive dependencies on `path`, the `sys.path` of a Python.

    `python` is that Python's version, such as "3.12". Return each dependency's version by name, and
    the URL-quoted top-level paths of all the packages, including torch.
    """
    needed = _torch_and_its_requirements(path, python)
    versions = {name: needed[name].version for name in sorted(needed) if name != "torch"}
    paths = [quote(bytes(top)) for package in needed.values() for top in _top_level_paths(package)]
    return versions, paths


def _torch_and_its_requirements(path: Sequence[str], python: str) -> dict[str, Distribution]:
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    found: dict[str, Distribution] = {}
    pending = [("torch", "")]
    seen = set()
    while pending:
        name, extra = wanted = pending.pop()
        if wanted in seen or name in _EXCLUDED:
            continue
        seen.add(wanted)
        installed = next(iter(distributions(name=name, path=list(path))), None)
        if installed is None:
            continue
        found[name] = installed
        for text in installed.requires or ():
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if not requirement.marker or requirement.marker.evaluate(markers | {"extra": extra}):
                pending += [
                    (canonicalize_name(requirement.name), each)
                    for each in ("", *requirement.extras)
                ]
    return found


def _top_level_paths(package: Distribution) -> Iterator[Path]:
    # A distribution's or conda's package may have no RECORD, so also use top_level.txt.
    names = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
    for module in (package.read_text("top_level.txt") or "").split():
        names |= {module, f"{module}.py"}
    paths = (Path(str(package.locate_file(name))) for name in sorted(names))
    yield from (path for path in paths if path.exists())
