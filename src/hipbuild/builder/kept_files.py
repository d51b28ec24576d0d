"""Files that a person put into a failed build's folder, outside its source."""

import shutil

from hipbuild import events
from hipbuild.builder.workspace import Workspace
from hipbuild.documents import now
from hipbuild.documents.ownership import Tree
from hipbuild.wording import listed


def tree_of(workspace: Workspace) -> Tree:
    """Return what the build made. Changes to its source are looked after as edits."""
    return Tree(workspace.root, changing=r"(source|baseline|private)(/.*)?")


def rescue_foreign_files(workspace: Workspace) -> None:
    """Move them beside the logs, before a new build empties the folder."""
    if not (names := [path.relative_to(workspace.root) for path in tree_of(workspace).foreign()]):
        return
    saved = workspace.log_file.with_name(f"{workspace.name}-{now().replace(':', '')}-files")
    saved.mkdir(mode=0o700, parents=True)
    for name in names:
        (saved / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(workspace.root / name, saved / name)
    events.warn(f"this build starts afresh; your files {listed(names)} are now in {saved}")
