"""Check that an artifact has device code in the expected files, for the expected targets."""

import fnmatch
from collections.abc import Collection, Iterator, Sequence

from hipbuild.base.wording import format_list, pluralize
from hipbuild.checks.artifact import OpenArtifact, Reading
from hipbuild.checks.loading.context import Loading
from hipbuild.checks.result import Check, Status, verdict
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV
from hipbuild.gpu.binaries.gpu_support import fit_of_all, only_for_windows
from hipbuild.gpu.targets.compatibility import may_run, members_of
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.placeholders import expand

_STATUS_BY_RUNS: dict[str, Status] = {"yes": "passed", "no": "failed", "partly": "failed"}


def check_device_code(reading: Reading) -> Check:
    """Check that the files that the recipe lists contain device code.

    Each pattern in `verify.device-code` must match a file with device code. If the recipe declares
    that there is none, there must be none. An artifact without a recipe must have some.
    """
    build, verify = reading.artifact.build, reading.artifact.verify_table
    if build and verify:
        patterns = [expand(template, build.values) for template in verify.patterns]
    else:
        patterns = [] if verify and not verify.patterns else ["*"]
    artifact = reading.artifact
    return check_declared_code(artifact.in_use if patterns else artifact.unwaived, patterns)


def check_targets(reading: Reading) -> Check:
    """Check that each bundle contains exactly the requested targets.

    `gfx11-generic` does not count as `gfx1100`. Every binary must be readable, and each bundle
    entry's ID must match the header of its code object. Embedded and standalone code objects must
    also cover every target.
    """
    build, verify = reading.artifact.build, reading.artifact.verify_table
    extra = parse_targets(verify.extra_targets if verify else ())
    artifact = reading.artifact
    built_for = build.targets if build else ()
    check = check_binary_targets(artifact.in_use, built_for, extra)
    if problems := list(_gaps_in_embedded_code(artifact, built_for)):
        return verdict("targets", [check.detail] if check.status == "failed" else problems, "")
    return check


def check_declared_code(binaries: Sequence[Binary], patterns: Sequence[str]) -> Check:
    """Check that each glob in `patterns` matches a binary with device code.

    If `patterns` is empty, check instead that no binary has device code.
    """
    with_code = [binary.name for binary in binaries if binary.has_device_code]
    if not patterns:
        problems = [f"{name} has device code, but the recipe declares none" for name in with_code]
        return verdict(
            "device-code", problems, "no precompiled device code, as the recipe declares"
        )
    if reason := only_for_windows(binaries):
        return Check("device-code", "failed", reason)
    problems = []
    for pattern in patterns:
        if fnmatch.filter(with_code, pattern):
            continue
        if without := fnmatch.filter([binary.name for binary in binaries], pattern):
            problems.append(f"found no device code in {format_list(without)}")
        elif not binaries:
            problems.append("the artifact contains no binaries: the build compiled nothing")
        else:
            others = format_list(binary.name for binary in binaries)
            problems.append(f"no binary matches {pattern} (found: {others})")
    return verdict("device-code", problems, f"found in {format_list(with_code)}")


def check_binary_targets(
    binaries: Sequence[Binary], built_for: Collection[Target] = (), extra: Collection[Target] = ()
) -> Check:
    """Check that each binary is readable and, if `built_for` is given, has exactly those targets.

    The targets in `extra` are allowed but not required.
    """
    problems = [f"failed to read {b.name}: {b.read_error}" for b in binaries if b.read_error]
    problems += _wrong_targets(binaries, set(built_for), set(extra)) if built_for else ()
    counts = {
        "bundle": sum(len(binary.bundles) for binary in binaries if not binary.is_loose),
        "standalone file": sum(binary.is_loose for binary in binaries),
        "embedded object": sum(len(binary.embedded) for binary in binaries),
    }
    if not (problems or any(counts.values())):
        external = any(binary.has_external_code for binary in binaries)
        reason = "the device code is external" if external else "no device code to read"
        return Check("targets", "not-run", reason)
    read = " and ".join(pluralize(count, noun) for noun, count in counts.items() if count)
    found = (target for binary in binaries for target in binary.targets)
    return verdict("targets", problems, f"{format_targets(found)}, in {read} of GPU code")


def _wrong_targets(
    binaries: Sequence[Binary], requested: set[Target], extra: set[Target]
) -> Iterator[str]:
    def is_expected(found: set[Target]) -> bool:
        return requested <= found <= requested | extra

    for binary in binaries:
        wrong = [bundle for bundle in binary.bundles if not is_expected(bundle.targets)]
        if wrong and not binary.is_loose:
            total = pluralize(len(binary.bundles), "bundle")
            yield (
                f"{binary.name} has code for {format_targets(wrong[0].targets)}, "
                f"not {format_targets(requested)}, in {len(wrong)} of {total}"
            )


def _gaps_in_embedded_code(artifact: OpenArtifact, built_for: Sequence[Target]) -> Iterator[str]:
    """Yield a message for embedded or standalone device code that misses a target in `built_for`.

    A program loads such code by itself, so additional targets do no harm.
    """
    available = {b.name: b.embedded_targets for b in artifact.unwaived if b.embedded}
    # There is usually one standalone file per target, so they are checked as a group.
    if loose := [binary for binary in artifact.unwaived if binary.is_loose]:
        available[format_list(binary.name for binary in loose)] = {
            t for b in loose for t in b.targets
        }
    if artifact.targets and not any(binary.targets for binary in artifact.unwaived):
        available["the whole artifact"] = artifact.targets
    for name, targets in available.items():
        if missing := [target for target in built_for if not _covers(targets, target)]:
            subject = f"the embedded or standalone code in {name}"
            yield f"{subject} is for {format_targets(targets)}, not {format_targets(missing)}"


def _covers(available: Collection[Target], target: Target) -> bool:
    if SPIRV in available or target in available:
        return True
    gpus = [Target(processor, target.features) for processor in members_of(target)]
    return all(any(may_run(code, gpu) for code in available) for gpu in gpus)


def check_runs_on(loading: Loading) -> Check | None:
    """Check that the artifact has code that runs on each GPU given to `verify --arch`."""
    artifact = loading.artifact
    if (
        not loading.requested_gpus
        or loading.environment.is_builder
        or artifact.is_compiled_when_run
    ):
        return None
    has_other_code = any(binary.has_device_code for binary in artifact.unwaived)
    binaries = artifact.unwaived if has_other_code else artifact.in_use
    verdicts = [fit_of_all(binaries, gpu) for gpu in loading.requested_gpus]
    # Report only the GPUs with the worst status.
    for status in ("failed", "not-run", "passed"):
        if worst := [v for v in verdicts if _STATUS_BY_RUNS.get(v.runs, "not-run") == status]:
            break
    return Check("runs-on", status, "; ".join(f"{v.gpu}: {v.reason}" for v in worst))
