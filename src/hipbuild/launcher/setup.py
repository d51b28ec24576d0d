"""What the launcher is told of the build that it serves."""

import json
import os
from pathlib import Path
from typing import NamedTuple


class Setup(NamedTuple):
    workspace: str
    """It holds a link to each of the other `places`, so paths from it are the same anywhere."""
    places: list[tuple[str, str]]
    """Folders, each with its name from the workspace."""
    compilers: dict[str, tuple[str, str]]
    """By the path that it is called by: the real compiler, and what stands for it in a key."""
    clangs: list[str]
    """The real paths of those that compile HIP."""
    flags: list[str]
    """For every compile."""
    split: bool
    compress: bool
    headers: list[str]
    """To precompile."""
    ccache: str | None
    ccache_variables: dict[str, str]
    pool: str
    """The folder of the job slots, which all builds of one run share."""

    @classmethod
    def read(cls, path: str) -> "Setup":
        return cls(**json.loads(Path(path).read_bytes()))

    @property
    def folder(self) -> Path:
        return Path(self.workspace, "launcher")

    @property
    def file(self) -> Path:
        return self.folder / "setup.json"

    @property
    def journal(self) -> Path:
        """A line for each outcome, such as `cached`, `compiled` or `whole`, and of what."""
        return self.folder / "journal"

    @property
    def empty_header(self) -> Path:
        return self.folder / "empty.h"

    def write(self) -> None:
        self.file.touch(mode=0o600)  # A remote cache's URL may hold a password.
        self.file.write_text(json.dumps(self._asdict()))

    def record(self, outcome: str, what: str) -> None:
        with self.journal.open("ab") as journal:
            journal.write(os.fsencode(f"{outcome} {what}\n"))

    def portable(self, path: str) -> str:
        """`path` from the workspace. One that was relative is marked by `/./`."""
        if not path.startswith("/"):
            return f"{self.portable(f'{Path.cwd()}/')}./{path}"
        for folder, name in self.places:
            if path.startswith(f"{folder}/"):
                return f"{name}{path.removeprefix(folder)}"
        return path

    def local(self, portable: str) -> str:
        here = self.portable("")
        if portable.startswith(here):
            return portable.removeprefix(here)
        name, _, rest = portable.partition("/")
        return next((f"{folder}/{rest}" for folder, own in self.places if own == name), portable)

    def without_places(self, word: str) -> str:
        for folder, name in self.places:
            word = word.replace(folder, f"<{name}>")
        return word
