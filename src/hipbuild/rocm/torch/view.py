"""Expose only torch and its dependencies from the user's Python to a build."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec

from hipbuild.base.programs import directory_mtimes
from hipbuild.base.value_cache import ValueCache


class TorchView(msgspec.Struct, frozen=True):
    """The installed packages that are visible to a build against torch."""

    versions: dict[str, str]
    """The versions of torch's dependencies, for the build key."""
    paths: tuple[str, ...]
    """The paths of the packages' modules and metadata, URL-quoted so that JSON can store them."""


def view_of_torch(
    path: Sequence[str], python: tuple[int, int], value_cache: ValueCache
) -> TorchView:
    """Find torch and its dependencies on `path`, the `sys.path` of a Python of version `python`."""
    # Installing or removing a package changes the modification time of site-packages.
    key = ("torch", python, directory_mtimes(path))
    if cached := value_cache.get(*key):
        return msgspec.json.decode(cached, type=TorchView)
    from hipbuild.rocm.torch.dependencies import find_dependencies

    versions, paths = find_dependencies(path, "{}.{}".format(*python))
    view = TorchView(versions, tuple(paths))
    value_cache.put(*key, value=msgspec.json.encode(view).decode())
    return view


def link_torch(directory: Path, torch_dir: Path, view: TorchView) -> None:
    """Symlink torch and the packages in `view` into `directory`, to be added to `sys.path`."""
    directory.mkdir(exist_ok=True)
    paths = [Path(os.fsdecode(unquote_to_bytes(quoted))) for quoted in view.paths]
    for path in (torch_dir, *paths):
        link = directory / path.name
        if not os.path.lexists(link):
            link.symlink_to(path)
