"""A tiny wheel that hipbuild makes for one project, and keeps in its `vendor` folder."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from hipbuild.base import files
from hipbuild.package.wheel_file import pack_wheel
from hipbuild.projects.edits import VENDOR, ProjectEdits
from hipbuild.projects.uv import editing
from hipbuild.projects.uv.pyproject import Pyproject
from hipbuild.projects.uv.sources import warn_if_ignored


def add_made_wheel(
    name: str, version: str, texts: Mapping[str, str], project: Pyproject, edits: ProjectEdits
) -> None:
    """Make a wheel of `texts`, by their file names, and pin it at the project's place."""
    file_name, content = _wheel(name, version, texts)
    wheel = Path(VENDOR, file_name)
    if files.content_of(project.folder / wheel) != content:
        edits.new_files[project.folder / wheel] = lambda path: files.write_atomically(path, content)
    editing.require(project, name, version)
    editing.route(project, name, [{"path": str(wheel)}])
    warn_if_ignored(project.folder, wheel)


def _wheel(name: str, version: str, texts: Mapping[str, str]) -> tuple[str, bytes]:
    stem = f"{name.replace('-', '_')}-{version}"
    with tempfile.TemporaryDirectory() as scratch:
        info = Path(scratch, "tree", f"{stem}.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        (info / "WHEEL").write_text(tags)
        for file_name, text in texts.items():
            (info.parent / file_name).write_text(text)
        wheel = Path(scratch, f"{stem}-py3-none-any.whl")
        pack_wheel(info.parent, info.name, wheel)
        return wheel.name, wheel.read_bytes()
