"""A requested build, as plain data that can be sent to another machine."""

from dataclasses import replace
from pathlib import Path

import msgspec

from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import OptionValue
from hipbuild.wheelhouse.pinned import Pinned


class BuildSpec(msgspec.Struct, frozen=True, kw_only=True):
    """One artifact that the user requested, on the command line or in a matrix."""

    file: RecipeFile
    project: str | None = None
    """The project that the user specified instead of a recipe. `file` is then generated from it."""
    targets: tuple[Target, ...]
    options: dict[str, OptionValue]
    ref: str | None = None
    source: Path | None = None
    rocm: str | None = None
    python: str | None = None
    torch: str | None = None
    """The requested torch version. If set, `python` is a venv with that version installed."""
    image: str | None = None

    def __str__(self) -> str:
        torch = f" and torch {self.torch}" if self.torch else ""
        return f"{self.file.recipe.name} for {', '.join(map(str, self.targets))}{torch}"

    def applied_to(self, settings: Settings) -> Settings:
        """Return the settings with this build's own ROCm, Python and image."""
        return replace(settings, rocm=self.rocm, python=self.python, image=self.image)


class Pins(msgspec.Struct, frozen=True, kw_only=True):
    """The exact source, build requirements and container image that a build uses.

    They are read from a lock file, or collected from a build to be written to one.
    """

    source: str | None = None
    requirements: Pinned | None = None
    image: str | None = None
    is_frozen: bool = False
    """Whether resolving anything that is not pinned is an error."""
