"""Does an artifact hold device code where its recipe says, and for the right targets?"""

import fnmatch
from collections.abc import Collection, Iterator, Sequence

from hipbuild.base.wording import counted, listed
from hipbuild.checks.artifact import OpenArtifact, Reading
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.binaries.fit import fit_of_all, only_for_windows
from hipbuild.gpu.targets.compatibility import may_run, members_of
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.recipe.placeholders import expand

_STATUS_OF_ANSWER: dict[str, Status] = {"yes": "passed", "no": "failed", "partly": "failed"}


def check_device_code(reading: Reading) -> Check:
    """Check that there is device code wherever the recipe promises it.

    Each pattern of `verify.device-code` must match a file with device code. If the recipe promises
    none, there must be none. An artifact that has no recipe must have some.
    """
    build, promises = reading.artifact.build, reading.artifact.promises
    if build and promises:
        patterns = [expand(template, build.values) for template in promises.patterns]
    else:
        patterns = [] if promises and not promises.patterns else ["*"]
    artifact = reading.artifact
    return judge_promised_code(artifact.in_use if patterns else artifact.unwaived, patterns)


def check_targets(reading: Reading) -> Check:
    """Check that each bundle holds exactly the targets that were asked for.

    `gfx11-generic` does not count as `gfx1100`. Each binary must be readable, and the id of each
    entry must agree with the header of its code object. Code that is held as data must also have
    something for each target.
    """
    build, promises = reading.artifact.build, reading.artifact.promises
    extra = parse_targets(promises.extra_targets if promises else ())
    artifact, built_for = reading.artifact, build.targets if build else ()
    check = judge_targets(artifact.in_use, built_for, extra)
    if faults := list(_lacks_in_code_as_data(artifact, built_for)):
        return verdict("targets", [check.detail] if check.status == "failed" else faults, "")
    return check


def judge_promised_code(binaries: Sequence[Binary], patterns: Sequence[str]) -> Check:
    """See that each pattern matches a file with device code. With no pattern, none may have it."""
    with_code = [binary.name for binary in binaries if binary.has_device_code]
    if not patterns:
        faults = [f"{name} holds device code, and the recipe promises none" for name in with_code]
        return verdict("device-code", faults, "none is compiled ahead of time, as the recipe says")
    if reason := only_for_windows(binaries):
        return Check("device-code", "failed", reason)
    faults = []
    for pattern in patterns:
        if fnmatch.filter(with_code, pattern):
            continue
        if without := fnmatch.filter([binary.name for binary in binaries], pattern):
            faults.append(f"there is no device code in {listed(without)}")
        elif not binaries:
            faults.append("it holds no compiled file at all, so its build compiled nothing")
        else:
            others = listed(binary.name for binary in binaries)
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
        "embedded object": sum(len(binary.embedded) for binary in binaries),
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


def _lacks_in_code_as_data(artifact: OpenArtifact, built_for: Sequence[Target]) -> Iterator[str]:
    """Yield a fault for code that a program loads by itself, if it has nothing for a target."""
    held = {b.name: b.embedded_targets for b in artifact.unwaived if b.embedded}
    # Loose files come one per target, so it is all of them together that must serve.
    if loose := [binary for binary in artifact.unwaived if binary.is_loose]:
        held[listed(binary.name for binary in loose)] = {t for b in loose for t in b.targets}
    if artifact.targets and not any(binary.targets for binary in artifact.unwaived):
        held["the whole artifact"] = artifact.targets
    for name, targets in held.items():
        if lacking := [target for target in built_for if not _serves(targets, target)]:
            place = f"the code held as data in {name}"
            yield f"{place} is for {names_of(targets)}, not {names_of(lacking)}"


def _serves(held: Collection[Target], target: Target) -> bool:
    if SPIRV in held or target in held:
        return True
    gpus = [Target(processor, target.features) for processor in members_of(target)]
    return all(any(may_run(code, gpu) for code in held) for gpu in gpus)


def check_runs_on(loading: Loading) -> Check | None:
    """Check that the artifact has code that runs on each GPU of `verify --arch`."""
    artifact = loading.artifact
    if not loading.asked or loading.environment.is_builder or artifact.is_compiled_when_run:
        return None
    has_other_code = any(binary.has_device_code for binary in artifact.unwaived)
    counted_on = artifact.unwaived if has_other_code else artifact.in_use
    fits = [fit_of_all(counted_on, gpu) for gpu in loading.asked]
    for status in ("failed", "not-run", "passed"):
        if alike := [fit for fit in fits if _STATUS_OF_ANSWER.get(fit.runs, "not-run") == status]:
            break
    return Check("runs-on", status, "; ".join(f"{fit.gpu}: {fit.reason}" for fit in alike))
