"""GPU targets: their ids, the products that they stand for, and those in this machine."""

from hipbuild.gfx.catalog import is_listed, processor_with_mach
from hipbuild.gfx.detect import detect_targets
from hipbuild.gfx.parse import check_can_share_a_file, parse_targets, suggest_target
from hipbuild.gfx.target import Target

__all__ = [
    "Target",
    "check_can_share_a_file",
    "detect_targets",
    "is_listed",
    "parse_targets",
    "processor_with_mach",
    "suggest_target",
]
