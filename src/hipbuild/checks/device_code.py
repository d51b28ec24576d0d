"""Does an artifact hold device code where its recipe says, and for the right targets?"""

import fnmatch
from collections.abc import Collection, Iterator, Sequence

from hipbuild.base.wording import counted, listed
from hipbuild.binaries.binary import Binary
from hipbuild.binaries.fit import fit_of_all
from hipbuild.checks.artifact import Reading
from hipbuild.checks.loading import Loading
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.gfx.parse import parse_targets
from hipbuild.gfx.target import Target, names_of
from hipbuild.recipe.placeholders import expand

_STATUS_OF_ANSWER: dict[str, Status] = {"yes": "passed", "no": "failed", "partly": "failed"}


def check_device_code(reading: Reading) -> Check:
    """Find device code wherever the recipe promises it."""
    build, promises = reading.artifact.build, reading.artifact.promises
    if build and promises:
        patterns = [expand(template, build.values) for template in promises.patterns]
    else:
        patterns = [] if promises and not promises.patterns else ["*"]
    return judge_promised_code(reading.artifact.in_use, patterns)


def check_targets(reading: Reading) -> Check:
    """Hold the device code against the targets that it was built for."""
    build, promises = reading.artifact.build, reading.artifact.promises
    extra = parse_targets(promises.extra_targets if promises else ())
    return judge_targets(reading.artifact.in_use, build.targets if build else (), extra)


def judge_promised_code(binaries: Sequence[Binary], patterns: Sequence[str]) -> Check:
    """See that each pattern matches a file with device code. With no pattern, none may have it."""
    with_code = [binary.name for binary in binaries if binary.has_device_code]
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
            faults.append(f"no binary matches {pattern} (the binaries: {others})")
    return verdict("device-code", faults, f"found in {listed(with_code)}")


def judge_targets(
    binaries: Sequence[Binary], built_for: Collection[Target] = (), extra: Collection[Target] = ()
) -> Check:
    """See that each entry holds the code that its id names, and a build exactly its targets."""
    faults = [f"{b.name} cannot be read: {b.fault}" for b in binaries if b.fault]
    faults += _wrong_targets(binaries, set(built_for), set(extra)) if built_for else ()
    counts = {
        "bundle": sum(len(binary.bundles) for binary in binaries if not binary.is_loose),
        "loose file": sum(binary.is_loose for binary in binaries),
    }
    if not (faults or any(counts.values())):
        external = any(binary.has_external_code for binary in binaries)
        reason = "the device code is external" if external else "there is no device code to read"
        return Check("targets", "not-run", reason)
    read = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    found = (target for binary in binaries for target in binary.targets)
    return verdict("targets", faults, f"{names_of(found)}, in {read}")


def _wrong_targets(
    binaries: Sequence[Binary], asked: set[Target], extra: set[Target]
) -> Iterator[str]:
    def fits(found: set[Target]) -> bool:
        return asked <= found <= asked | extra

    for binary in binaries:
        wrong = [bundle for bundle in binary.bundles if not fits(bundle.targets)]
        if wrong and not binary.is_loose:
            yield (
                f"{binary.name} holds {names_of(wrong[0].targets)}, not {names_of(asked)}, "
                f"in {len(wrong)} of {counted(len(binary.bundles), 'bundle')}"
            )
    # Loose files come one per target, so it is all of them together that must fit.
    loose = [binary for binary in binaries if binary.is_loose]
    held = {target for binary in loose for target in binary.targets}
    if loose and not fits(held):
        names = listed(binary.name for binary in loose)
        yield f"the loose code in {names} is for {names_of(held)}, not {names_of(asked)}"


def check_runs_on(loading: Loading) -> Check | None:
    """Tell whether someone else's artifact has code for the GPUs that were asked for."""
    artifact = loading.artifact
    if not loading.asked or loading.environment.is_builder or artifact.is_compiled_when_run:
        return None
    fits = [fit_of_all(artifact.in_use, gpu) for gpu in loading.asked]
    for status in ("failed", "not-run", "passed"):
        if alike := [fit for fit in fits if _STATUS_OF_ANSWER.get(fit.runs, "not-run") == status]:
            break
    return Check("runs-on", status, "; ".join(f"{fit.gpu}: {fit.reason}" for fit in alike))
