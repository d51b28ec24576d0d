"""CMake's trials of the compiler. They are the same in every build, but for two random names."""

import re
from pathlib import Path

from hipbuild.builder.launcher.setup import Setup


def for_any_trial(setup: Setup, words: list[str]) -> Setup:
    """Return the setup under which a trial's passes have no random name in them or their keys."""
    folder = Path.cwd()
    program = re.search(r"\bcmTC_\w+", " ".join(words))
    if not (program and folder.name.startswith("TryCompile-")):
        return setup
    return setup._replace(
        headers=[],  # One file is not worth precompiling for.
        shared_includes=((), ()),
        places=[(folder.name, "trial"), (program[0], "program"), *setup.places],
        flags=[*setup.flags, *(f"-ffile-prefix-map={each}=trial" for each in _names_of(words))],
    )


def _names_of(words: list[str]) -> list[str]:
    """Return the trial's folder, by its real path and as the command spells it."""
    folder = Path.cwd()
    spelt = (word.rpartition("/")[0] for word in words if f"/{folder.name}/" in word)
    return list(dict.fromkeys([str(folder), *(each for each in spelt if each.startswith("/"))]))
