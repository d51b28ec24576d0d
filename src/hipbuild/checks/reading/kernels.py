"""Check that every kernel and device variable that the host code needs exists for every target.

A kernel or a variable under `#if` for one processor, or a template that no file instantiates,
compiles and links. It fails only when it is used.
"""

from collections import Counter, defaultdict
from pathlib import Path

from hipbuild.base.wording import format_list, pluralize
from hipbuild.checks.artifact import Reading
from hipbuild.checks.result import Check, verdict
from hipbuild.gpu.binaries.binary import Binary
from hipbuild.gpu.binaries.bundle import SPIRV, Bundle
from hipbuild.gpu.binaries.device_symbols import exported_symbols
from hipbuild.gpu.binaries.host_kernels import HostKernels
from hipbuild.gpu.targets.target import Target


def check_kernels(reading: Reading) -> Check:
    """Check that each kernel and variable that the host code uses has code for every target.

    A kernel, or a `__device__`, `__constant__` or `__managed__` variable, must be in the device
    code of the source file that registers it. A kernel that is launched must be defined in some
    file. A static or template variable is exempt unless the host code is found to use it.
    """
    artifact = reading.artifact
    hosts = [
        (binary, artifact.host_kernels(binary))
        for binary in artifact.in_use
        if not (binary.is_loose or binary.read_error)
    ]
    stubs = {stub for _, host in hosts for stub in host.defined_stubs}
    problems = []
    unread = []
    counts: Counter[str] = Counter()
    for binary, host in hosts:
        undefined = sorted(host.undefined_stubs - stubs)
        # An object file or static library from elsewhere may be completed by a later link.
        if undefined and (binary.linkage or artifact.build):
            problems.append(f"{binary.name} launches undefined kernels: {format_list(undefined)}")
        if host.registered and not binary.targets - {SPIRV}:
            unread.append(binary.name)
            continue
        if not host.is_fully_read:
            unread.append(binary.name)
        required = artifact.required_names(binary)
        counts.update("variable" if name in host.variables else "kernel" for name in required)
        for target, missing in sorted(_missing(artifact.root / binary.name, binary, host).items()):
            if absent := sorted(missing & required):
                problems.append(f"{binary.name} has no {target} code for {format_list(absent)}")
    if unread and not problems:
        return Check("kernels", "not-run", f"cannot determine the kernels of {format_list(unread)}")
    if not (counts or problems):
        return Check("kernels", "not-run", "no host code registers a kernel")
    found = " and ".join(pluralize(count, noun) for noun, count in sorted(counts.items()))
    return verdict("kernels", problems, f"{found}, present for every target")


def _missing(path: Path, binary: Binary, host: HostKernels) -> dict[Target, set[str]]:
    """Map each GPU target to the kernels and variables that `host` registers but has no code for.

    HIP looks a name up only in the offload bundle that it was registered with. If that bundle is
    unknown (`host.unplaced`), as many bundles must define the name as there are registrations.
    """
    missing: dict[Target, set[str]] = defaultdict(set)
    definitions: Counter[str] = Counter()
    for bundle in binary.bundles:
        defined = _names_in(path, bundle, host)
        # Assume that a bundle which defines a name for one target needs it for all of them.
        guessed = host.unplaced.keys() & set().union(*defined.values())
        definitions.update(guessed)
        for target, names in defined.items():
            missing[target] |= (host.placed.get(bundle.offset, set()) | guessed) - names
    too_few = set(host.unplaced - definitions)
    return {target: missing[target] | too_few for target in binary.targets - {SPIRV}}


def _names_in(path: Path, bundle: Bundle, host: HostKernels) -> dict[Target, set[str]]:
    """Map each GPU target to the kernels and `host.variables` that an offload bundle defines."""
    names = {code.target: {kernel.name for kernel in code.kernels} for code in bundle.code_objects}
    if host.variables & host.placed.get(bundle.offset, set()).union(host.unplaced):
        for target, symbols in exported_symbols(path, bundle).items():
            names[target] |= symbols & host.variables
    return names
