"""`hipbuild doctor`: what stands between a machine or a project and its GPU. It changes nothing."""

from hipbuild.diagnose.doctor import examine
from hipbuild.diagnose.finding import Finding
from hipbuild.diagnose.gpus import Card
from hipbuild.diagnose.toolchains import Compiler

__all__ = ["Card", "Compiler", "Finding", "examine"]
