"""Releases of the tiny project, for two targets, and what a wheelhouse says of them."""

from pathlib import Path

from support.compiled import wheel_of

TARGETS = ("gfx90a", "gfx942")
BOTH = f"--arch={','.join(TARGETS)}"


def recipe_of(project, version, *, fails_on="none", more=""):
    """Each target gets a wheel of its own. While the file `broken` exists, one of them fails."""
    script = f"test {{targets}} != {fails_on} || test ! -e {Path('broken').absolute()}"
    Path("broken").touch()
    tables = f'[wheel]\nenv.TINY_VERSION = "{version}"\nenv.TINY_SCRIPT = "{script}"\n{more}'
    return project.recipe(tables)


def states(hipbuild, *flags, arch="gfx90a"):
    """Return each version's state, newest first, without hipbuild's local version."""
    rows = hipbuild.ok("index", "list", "--arch", arch, *flags)["artifacts"]
    return [(row["version"].partition("+rocm")[0], row["state"]) for row in rows]


def pure_wheel(stem, tag="py3-none-any", text=""):
    return wheel_of(Path(f"{stem}-{tag}.whl"), {f"{stem.partition('-')[0]}.py": text})


def add_all(hipbuild, *stems, tag="py3-none-any", arch="gfx90a", wheelhouse="wheels"):
    """Publish others' wheels, one after the other."""
    for stem in stems:
        wheel = pure_wheel(stem, tag)
        hipbuild.ok("index", "add", wheel, "--arch", arch, "--wheelhouse", wheelhouse)


def stored(wheelhouse):
    return sorted(path.name.split("-")[1] for path in Path(wheelhouse).glob("files/*/*.whl"))
