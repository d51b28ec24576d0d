"""Judge an artifact by what is read back from it. Checks return results, and raise nothing."""

from hipbuild.checks.device_code import check_promised_code, check_targets
from hipbuild.checks.linkage import Needs, check_runpath, needs_of
from hipbuild.checks.result import Check

__all__ = ["Check", "Needs", "check_promised_code", "check_runpath", "check_targets", "needs_of"]
