"""Install the modules of `injected/`, which patch torch, into a build's venv."""

import json
import shutil
from pathlib import Path

INJECTED = Path(__file__).with_name("injected")
_HOOK = "hipbuild_import_hook"


def inject(patcher: str, *, target: str, settings: object, site_packages: Path) -> None:
    """Make a venv's Python apply the module `patcher` to the module `target` when that is imported.

    `patcher` can read `settings` from the JSON file beside it.
    """
    for name in (_HOOK, patcher):
        shutil.copyfile(INJECTED / f"{name}.py", site_packages / f"{name}.py")
    (site_packages / f"{patcher}.json").write_text(json.dumps(settings))
    line = f"import {_HOOK}; {_HOOK}.after_import({target!r}, {patcher!r})\n"
    (site_packages / f"{patcher}.pth").write_text(line)
