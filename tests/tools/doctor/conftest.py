from dataclasses import dataclass

import pytest
from support.command import call


@dataclass
class DoctorResult:
    status: int
    document: dict

    def __getitem__(self, name):
        (finding,) = self.named(name)
        return finding

    def named(self, name):
        return [finding for finding in self.document["findings"] if finding["name"] == name]

    @property
    def problems(self):
        findings = self.document["findings"]
        return {f["name"]: f["status"] for f in findings if f["status"] in ("warning", "failed")}


@pytest.fixture
def doctor(hipbuild, monkeypatch):
    """Run `hipbuild doctor`, and check that each problem has a fix in valid shell syntax."""
    monkeypatch.setattr("hipbuild.tools.doctor.host._MIN_FREE_BYTES", 0)

    def examine(*flags):
        ran = hipbuild("doctor", *flags, "--json")
        result = DoctorResult(ran.status, ran.json)
        for finding in result.document["findings"]:
            assert bool(finding["cure"]) == (finding["status"] in ("warning", "failed"))
            call("sh", "-nc", finding["cure"] or ":")
        assert ran.status == (5 if "failed" in result.problems.values() else 0)
        return result

    return examine
