"""Is every kernel that the host code counts on there, for every target?

A kernel under `#if` for one processor, or a template that no file instantiates, compiles and links.
It fails only when it is launched.
"""

from collections.abc import Collection, Iterator

from hipbuild.binaries import SPIRV, Binary, read_host_kernels
from hipbuild.checks.result import Check, verdict
from hipbuild.checks.subject import Subject, matches_any
from hipbuild.gfx import Target
from hipbuild.wording import counted, listed


def check_kernels(subject: Subject) -> Check:
    hosts = [(b, read_host_kernels(subject.root / b.name)) for b in subject.in_use if b.linkage]
    optional = subject.promises.optional_kernels if subject.promises else ()
    stubs = {stub for _, host in hosts for stub in host.defined_stubs}
    faults, unread, count = [], [], 0
    for binary, host in hosts:
        if undefined := host.undefined_stubs - stubs:
            faults.append(
                f"{binary.name} launches what no file defines: {listed(sorted(undefined))}"
            )
        if host.registered is None or (host.registered and not binary.targets - {SPIRV}):
            unread.append(binary.name)
            continue
        required = {name for name in host.registered if not matches_any(name, optional)}
        count += len(required)
        for target, missing in _missing(binary, required):
            faults.append(f"{binary.name} has no {target} code for {listed(sorted(missing))}")
    if unread and not faults:
        return Check("kernels", "not-run", f"the kernels of {listed(unread)} cannot be told")
    if not (count or faults):
        return Check("kernels", "not-run", "no host code registers a kernel")
    return verdict("kernels", faults, f"{counted(count, 'kernel')}, each there for every target")


def _missing(binary: Binary, registered: Collection[str]) -> Iterator[tuple[Target, set[str]]]:
    """Several bundles can have a kernel of one name. Each of them needs it for all its targets."""
    missing: dict[Target, set[str]] = {target: set() for target in binary.targets - {SPIRV}}
    nowhere = set(registered)
    for bundle in binary.bundles:
        held = {code.target: {k.name for k in code.kernels} for code in bundle.code_objects}
        own = set().union(*held.values()).intersection(registered)
        nowhere -= own
        for target in held.keys() & missing.keys():
            missing[target] |= own - held[target]
    return (
        (target, names | nowhere) for target, names in sorted(missing.items()) if names or nowhere
    )
