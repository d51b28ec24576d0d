"""Run a recipe's own check: a script that sees the artifact as if it were installed."""

from collections.abc import Mapping
from dataclasses import dataclass

from hipbuild.checks.consumer import Consumer
from hipbuild.checks.machine import Machine
from hipbuild.checks.result import Check
from hipbuild.checks.subject import Subject
from hipbuild.gfx import Target
from hipbuild.recipe import CheckScript
from hipbuild.toolchain import Runtime


@dataclass(frozen=True)
class OwnChecks:
    subject: Subject
    consumer: Consumer
    machine: Machine

    def run(
        self, script: CheckScript, target: Target | None, variables: Mapping[str, str]
    ) -> Check:
        name, machine, target_id = script.name, self.machine, str(target) if target else None
        if reason := self._obstacle(script, variables):
            return Check(name, "not-run", reason, target_id)
        folder = machine.new_folder()
        (folder / "check.py").write_text(script.text, encoding="utf-8")
        ran = machine.run(
            [machine.python, folder / "check.py", *filter(None, [target_id])],
            {**variables, **machine.python_path(self.subject.root)},
            under=self._runtime(script),
            needed=self._needed(script),
            folder=folder,
        )
        decisive = ran.status != "not-run" and not ran.was_disturbed
        return Check(name, ran.status, ran.detail, target_id, decisive)

    def _obstacle(self, script: CheckScript, variables: Mapping[str, str]) -> str | None:
        python, wheel = self.consumer.python, self.subject.wheel
        if wheel and not wheel.suits(python):
            return "the wheel is not for this Python"
        if not script.imports:
            return None
        # Apart from the check, so that a broken environment is not held against the artifact.
        command = [str(self.machine.python), "-c", f"import {', '.join(script.imports)}"]
        ran = self.machine.run(command, variables, under=self._runtime(script))
        if ran.status == "passed":
            return None
        return f"it needs {', '.join(script.imports)} in this Python: {ran.detail}"

    def _runtime(self, script: CheckScript) -> Runtime | None:
        wanted = script.runs == "per-gpu" or self.subject.needs.of("rocm")
        return self.consumer.loads_under if wanted else None

    def _needed(self, script: CheckScript) -> list[str]:
        """torch loads its own ROCm, and a second copy in the process would break it."""
        return [] if "torch" in script.imports else self.subject.needs.of("rocm")
