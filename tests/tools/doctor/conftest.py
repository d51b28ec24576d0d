from dataclasses import dataclass

import pytest
from support.command import call


@dataclass
class Examined:
    status: int
    document: dict

    def __getitem__(self, name):
        (finding,) = self.named(name)
        return finding

    def named(self, name):
        return [finding for finding in self.document["findings"] if finding["name"] == name]

    @property
    def complaints(self):
        findings = self.document["findings"]
        return {f["name"]: f["status"] for f in findings if f["status"] in ("warning", "failed")}


@pytest.fixture
def doctor(hipbuild, monkeypatch):
    """Every complaint must come with a line that a shell can read."""
    monkeypatch.setattr("hipbuild.tools.doctor.host._LITTLE_ROOM", 0)

    def examine(*flags):
        ran = hipbuild("doctor", *flags, "--json")
        examined = Examined(ran.status, ran.json)
        for finding in examined.document["findings"]:
            assert bool(finding["cure"]) == (finding["status"] in ("warning", "failed"))
            call("sh", "-nc", finding["cure"] or ":")
        assert ran.status == (5 if "failed" in examined.complaints.values() else 0)
        return examined

    return examine
