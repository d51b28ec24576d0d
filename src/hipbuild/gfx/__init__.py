"""GPU targets: their ids, the products that they stand for, and those in this machine."""

from hipbuild.gfx.catalog import describe, is_listed, known_processors, processor_with_mach
from hipbuild.gfx.compatibility import (
    OVERRIDE_VARIABLE,
    Sibling,
    code_for,
    may_run,
    members_of,
    modes_of,
    sibling_of,
)
from hipbuild.gfx.detect import detect_targets
from hipbuild.gfx.parse import check_can_share_a_file, parse_targets, suggest_target
from hipbuild.gfx.target import Target, names_of

__all__ = [
    "OVERRIDE_VARIABLE",
    "Sibling",
    "Target",
    "check_can_share_a_file",
    "code_for",
    "describe",
    "detect_targets",
    "is_listed",
    "known_processors",
    "may_run",
    "members_of",
    "modes_of",
    "names_of",
    "parse_targets",
    "processor_with_mach",
    "sibling_of",
    "suggest_target",
]
