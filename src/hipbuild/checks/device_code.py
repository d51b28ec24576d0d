"""Does an artifact hold device code where its recipe says, and for exactly the right targets?"""

import fnmatch
from collections.abc import Collection, Iterator, Sequence

from hipbuild.binaries import Binary
from hipbuild.checks.result import Check, counted, listed, verdict
from hipbuild.gfx import Target


def check_promised_code(binaries: Sequence[Binary], patterns: Sequence[str]) -> Check:
    """Each pattern must match a file with device code. With no pattern, there must be none."""
    with_code = [binary.name for binary in binaries if binary.targets]
    if not patterns:
        faults = [f"{name} holds device code, and the recipe promises none" for name in with_code]
        return verdict("device-code", faults, "none is compiled ahead of time, as the recipe says")
    faults = []
    for pattern in patterns:
        if fnmatch.filter(with_code, pattern):
            continue
        if without := fnmatch.filter([binary.name for binary in binaries], pattern):
            faults.append(f"there is no device code in {listed(without)}")
        else:
            others = listed(binary.name for binary in binaries) or "none"
            faults.append(f"no binary matches {pattern} (the wheel's binaries: {others})")
    return verdict("device-code", faults, f"found in {listed(with_code)}")


def check_targets(
    binaries: Sequence[Binary], asked: Collection[Target], extra: Collection[Target] = ()
) -> Check:
    faults = list(_faults(binaries, set(asked), set(extra)))
    bundles = sum(len(binary.bundles) for binary in binaries)
    loose = sum(1 for binary in binaries if binary.loose_target)
    if not (faults or bundles or loose):
        return Check("targets", "not-run", "there is no device code to read")
    read = [
        counted(n, noun) for n, noun in ((bundles, "bundle"), (loose, "loose code object")) if n
    ]
    found = set().union(*(binary.targets for binary in binaries))
    return verdict("targets", faults, f"{_names(found)}, in {' and '.join(read)}")


def _faults(binaries: Sequence[Binary], asked: set[Target], extra: set[Target]) -> Iterator[str]:
    def fits(found: set[Target]) -> bool:
        return asked <= found <= asked | extra

    for binary in binaries:
        if binary.fault:
            yield f"{binary.name} cannot be read: {binary.fault}"
        wrong = [bundle for bundle in binary.bundles if not fits(set(bundle))]
        if wrong:
            yield (
                f"{binary.name} holds {_names(wrong[0])}, not {_names(asked)}, "
                f"in {len(wrong)} of {counted(len(binary.bundles), 'bundle')}"
            )
    # A loose code object holds one target, so it is all of them together that must fit.
    loose = {binary.name: binary.loose_target for binary in binaries if binary.loose_target}
    if loose and not fits(set(loose.values())):
        yield f"the code objects {listed(loose)} hold {_names(loose.values())}, not {_names(asked)}"


def _names(targets: Collection[Target]) -> str:
    return ", ".join(map(str, sorted(set(targets)))) or "no target"
