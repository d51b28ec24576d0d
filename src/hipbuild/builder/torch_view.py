"""What a build sees of the Python that has torch: torch, what torch requires, and no more."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_to_bytes

import msgspec
from packaging.utils import canonicalize_name

from hipbuild import programs
from hipbuild.documents import Memo
from hipbuild.interpreter import Interpreter

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# torch starts without these, and their versions differ from Python to Python. In the key they
# would give each Python's wheel its own version. A build that uses one has to require it.
_LEFT_OUT = ("networkx", "setuptools")


class TorchView(msgspec.Struct, frozen=True):
    """The installed packages that a build against torch is shown."""

    versions: dict[str, str]
    """Those of torch's requirements, for the build key."""
    paths: tuple[str, ...]
    """Their modules and metadata. They are quoted, as a path may have bytes that JSON cannot."""


def view_of_torch(interpreter: Interpreter, memo: Memo) -> TorchView:
    """Find torch's requirements among the packages of `interpreter`."""
    # Whatever is installed or removed changes the time of its site-packages.
    times = programs.times_of_folders(interpreter.path)
    question = ("torch", interpreter.version, times)
    if answer := memo.get(*question):
        return msgspec.json.decode(answer, type=TorchView)
    needed = _torch_and_its_requirements(interpreter)
    view = TorchView(
        versions={name: needed[name].version for name in sorted(needed) if name != "torch"},
        paths=tuple(
            quote(bytes(path)) for each in needed.values() for path in _top_level_paths(each)
        ),
    )
    memo.put(*question, answer=msgspec.json.encode(view).decode())
    return view


def link_torch(folder: Path, torch_folder: Path, view: TorchView) -> None:
    """Fill `folder` with links to the packages of `view`, to be put on a Python's path."""
    folder.mkdir(exist_ok=True)
    for path in (torch_folder, *(Path(os.fsdecode(unquote_to_bytes(p))) for p in view.paths)):
        if not os.path.lexists(link := folder / path.name):
            link.symlink_to(path)


def _torch_and_its_requirements(interpreter: Interpreter) -> dict[str, "Distribution"]:
    from importlib.metadata import distributions

    from packaging.requirements import InvalidRequirement, Requirement

    python = "{}.{}".format(*interpreter.version)
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    found: dict[str, Distribution] = {}
    waiting, seen = [("torch", "")], set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen or name in _LEFT_OUT:
            continue
        seen.add(wanted)
        installed = next(iter(distributions(name=name, path=list(interpreter.path))), None)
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


def _top_level_paths(package: "Distribution") -> Iterator[Path]:
    # A distribution's or conda's package may have no list of files, but names its modules.
    names = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
    for module in (package.read_text("top_level.txt") or "").split():
        names |= {module, f"{module}.py"}
    paths = (Path(str(package.locate_file(name))) for name in sorted(names))
    yield from (path for path in paths if path.exists())
