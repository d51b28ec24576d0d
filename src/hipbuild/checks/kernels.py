"""Is every kernel that the host code counts on there, for every target?

A kernel under `#if` for one processor, or a template that no file instantiates, compiles and links.
It fails only when it is launched.
"""

from collections import Counter, defaultdict

from hipbuild.base.wording import counted, listed
from hipbuild.binaries.binary import Binary
from hipbuild.binaries.bundle import SPIRV
from hipbuild.binaries.host_kernels import HostKernels
from hipbuild.checks.artifact import Reading, matches_any
from hipbuild.checks.result import Check, verdict
from hipbuild.gfx.target import Target


def check_kernels(reading: Reading) -> Check:
    """Check that each kernel that the host code uses has device code for every target.

    A kernel must be in the device code of the source file that registers it. A kernel that is
    launched must be defined in some file.
    """
    artifact = reading.artifact
    hosts = [
        (binary, artifact.host_kernels(binary))
        for binary in artifact.in_use
        if not (binary.is_loose or binary.fault)
    ]
    optional = artifact.promises.optional_kernels if artifact.promises else ()
    stubs = {stub for _, host in hosts for stub in host.defined_stubs}
    faults, unread, count = [], [], 0
    for binary, host in hosts:
        undefined = sorted(host.undefined_stubs - stubs)
        # Someone else's object file or static library may be one part of a later link.
        if undefined and (binary.linkage or artifact.build):
            faults.append(f"{binary.name} launches what no file defines: {listed(undefined)}")
        if host.registered and not binary.targets - {SPIRV}:
            unread.append(binary.name)
            continue
        if not host.is_fully_read:
            unread.append(binary.name)
        required = {name for name in host.registered if not matches_any(name, optional)}
        count += len(required)
        for target, missing in sorted(_missing(binary, host).items()):
            if lost := sorted(missing & required):
                faults.append(f"{binary.name} has no {target} code for {listed(lost)}")
    if unread and not faults:
        return Check("kernels", "not-run", f"the kernels of {listed(unread)} cannot be told")
    if not (count or faults):
        return Check("kernels", "not-run", "no host code registers a kernel")
    return verdict("kernels", faults, f"{counted(count, 'kernel')}, each there for every target")


def _missing(binary: Binary, host: HostKernels) -> dict[Target, set[str]]:
    # The runtime looks for a kernel only in the bundle that it is registered with.
    missing: dict[Target, set[str]] = defaultdict(set)
    holders: Counter[str] = Counter()
    for bundle in binary.bundles:
        held = {code.target: {k.name for k in code.kernels} for code in bundle.code_objects}
        # A bundle that has a kernel for one target is taken to be one of those that need it.
        guessed = host.unplaced.keys() & set().union(*held.values())
        holders.update(guessed)
        for target, names in held.items():
            missing[target] |= (host.placed.get(bundle.offset, set()) | guessed) - names
    too_few = set(host.unplaced - holders)
    return {target: missing[target] | too_few for target in binary.targets - {SPIRV}}
