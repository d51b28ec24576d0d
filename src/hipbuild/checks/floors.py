"""Are the consumer's glibc, libstdc++ and ROCm what the artifact needs?"""

import os
from pathlib import Path

from packaging.version import Version

from hipbuild.binaries import Needs, highest_version, read_linkage
from hipbuild.checks.consumer import Consumer
from hipbuild.checks.machine import Machine
from hipbuild.checks.result import Check, verdict
from hipbuild.wording import listed


def check_max_glibc(needs: Needs, limit: str | None) -> Check | None:
    if not (limit and needs.glibc):
        return None
    too_new = Version(needs.glibc) > Version(limit)
    detail = f"it needs glibc {needs.glibc}, and the setting max-glibc is {limit}"
    return Check("max-glibc", "failed" if too_new else "passed", detail)


def check_host(needs: Needs, machine: Machine) -> Check | None:
    floors = {"glibc": needs.glibc, "GLIBCXX": needs.glibcxx}
    present = {
        "glibc": (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "),
        "GLIBCXX": needs.glibcxx and _glibcxx_of(machine),
    }
    faults, facts = [], []
    for name, floor in floors.items():
        if floor:
            facts.append(f"it needs {name} {floor}, and here is {present[name] or 'none'}")
            faults += [facts[-1]] * (Version(floor) > Version(present[name] or "0"))
    return verdict("host", faults, "; ".join(facts)) if facts else None


def _glibcxx_of(machine: Machine) -> str | None:
    ran = machine.run(machine.script("find_libstdcxx.py"))
    linkage = read_linkage(Path(ran.stdout.splitlines()[-1])) if ran.status == "passed" else None
    return highest_version("GLIBCXX", linkage.own_versions if linkage else ())


def check_rocm(needs: Needs, consumer: Consumer) -> Check | None:
    if not (wanted := needs.of("rocm")):
        return None
    if not (rocm := consumer.rocm):
        return Check("rocm", "not-run", f"neither torch nor this machine has {listed(wanted)}")
    faults = [f"{rocm} lacks {name}" for name in rocm.lacks(wanted)]
    return verdict("rocm", faults, f"{rocm} has {listed(wanted)}")
