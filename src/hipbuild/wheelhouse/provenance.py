"""The record of its build that an artifact contains."""

from typing import Literal

import msgspec

from hipbuild.base.records import digest_of
from hipbuild.wheelhouse.inputs import Inputs
from hipbuild.wheelhouse.pinned import Pinned

PROVENANCE_FILE = "hipbuild.json"


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """The record of its build that an artifact carries."""

    schema: Literal[1] = 1
    recipe: str
    rocm: str | None
    key: str
    request_key: str
    inputs: Inputs
    build_requirements: Pinned

    @property
    def is_consistent(self) -> bool:
        """Whether its inputs give its request key."""
        return digest_of(self.inputs) == self.request_key
