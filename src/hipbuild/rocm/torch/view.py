"""What a build sees of the Python that has torch: torch, what torch requires, and no more."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec

from hipbuild.base.memo import Memo
from hipbuild.base.programs import times_of_folders


class TorchView(msgspec.Struct, frozen=True):
    """The installed packages that a build against torch is shown."""

    versions: dict[str, str]
    """Those of torch's requirements, for the build key."""
    paths: tuple[str, ...]
    """Their modules and metadata. They are quoted, as a path may have bytes that JSON cannot."""


def view_of_torch(path: Sequence[str], python: tuple[int, int], memo: Memo) -> TorchView:
    """Find torch's requirements on the `path` of a Python of that version."""
    # Whatever is installed or removed changes the time of its site-packages.
    question = ("torch", python, times_of_folders(path))
    if answer := memo.get(*question):
        return msgspec.json.decode(answer, type=TorchView)
    from hipbuild.rocm.torch.dependencies import find_dependencies

    versions, paths = find_dependencies(path, "{}.{}".format(*python))
    view = TorchView(versions, tuple(paths))
    memo.put(*question, answer=msgspec.json.encode(view).decode())
    return view


def link_torch(folder: Path, torch_folder: Path, view: TorchView) -> None:
    """Fill `folder` with links to the packages of `view`, to be put on a Python's path."""
    folder.mkdir(exist_ok=True)
    paths = [Path(os.fsdecode(unquote_to_bytes(quoted))) for quoted in view.paths]
    for path in (torch_folder, *paths):
        link = folder / path.name
        if not os.path.lexists(link):
            link.symlink_to(path)
