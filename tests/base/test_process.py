"""Running other programs."""

import os
import signal

import pytest

from hipbuild.base import process


@pytest.mark.parametrize(
    ("script", "size"),
    [
        ("sleep 0.5; cat", 200_000),
        ("head -c 1 >/dev/null; sleep 0.5; cat", 199_999),
        ("head -c 200000 /dev/zero; sleep 0.5; cat", 400_000),
        ("exec <&-; sleep 0.3", 0),
    ],
    ids=["late", "with a pause", "after much output", "never"],
)
def test_a_child_may_read_its_input_at_any_time(script, size):
    result = process.run(["sh", "-c", script], stdin=b"x" * 200_000, seconds=60)
    assert (result.status, len(result.stdout)) == (0, size)


def test_a_daemon_that_keeps_the_output_open_is_not_awaited(monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.5)
    result = process.run(["sh", "-c", "sleep 600 & echo $!"], seconds=60)
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.ok


def test_without_input_a_child_reads_nothing():
    assert process.run(["cat"], seconds=60).stdout == ""


def test_a_child_is_stopped_on_timeout():
    with pytest.raises(TimeoutError):
        process.run(["sleep", "600"], seconds=0.1)
