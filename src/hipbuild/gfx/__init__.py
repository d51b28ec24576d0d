"""GPU targets: their ids, the products that they stand for, and those in this machine."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.gfx.catalog import (
        describe,
        is_integrated,
        is_listed,
        known_processors,
        known_products,
        processor_with_mach,
    )
    from hipbuild.gfx.compatibility import (
        OVERRIDE_VARIABLE,
        Sibling,
        code_for,
        may_run,
        members_of,
        modes_of,
        sibling_of,
    )
    from hipbuild.gfx.detection.choice import detect_targets, find_devices, site_target
    from hipbuild.gfx.detection.device import Device
    from hipbuild.gfx.detection.sysfs import from_pci_bus, hidden_nodes, system_path
    from hipbuild.gfx.detection.variables import overridden, target_in, visibility_in_force
    from hipbuild.gfx.parse import check_can_share_a_file, parse_targets, suggest_target
    from hipbuild.gfx.target import Target, names_of
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "OVERRIDE_VARIABLE",
    "Device",
    "Sibling",
    "Target",
    "check_can_share_a_file",
    "code_for",
    "describe",
    "detect_targets",
    "find_devices",
    "from_pci_bus",
    "hidden_nodes",
    "is_integrated",
    "is_listed",
    "known_processors",
    "known_products",
    "may_run",
    "members_of",
    "modes_of",
    "names_of",
    "overridden",
    "parse_targets",
    "processor_with_mach",
    "sibling_of",
    "site_target",
    "suggest_target",
    "system_path",
    "target_in",
    "visibility_in_force",
]
