import json

import pytest

from hipbuild.base import events
from hipbuild.gpu.targets.detection.choice import detect_targets, find_devices

ROCMINFO = """\
ROCk module is loaded
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    gfx1031
  Uuid:                    GPU-XX
  Marketing Name:          AMD Radeon RX 6700 XT
  Node:                    1
  Device Type:             GPU
  BDFID:                   768
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1031
    ISA 2
      Name:                    amdgcn-amd-amdhsa--gfx10-3-generic
*******
Agent 3
*******
  Name:                    aie2
  Device Type:             DSP
"""
MI210 = {
    "asic": {"market_name": "MI200", "device_id": "0x740f", "target_graphics_version": "gfx9010"},
    "bus": {"bdf": "0000:C3:00.0"},
}
NEWER = {"asic": {"device_id": "N/A", "target_graphics_version": "gfx1170"}, "bus": "N/A"}


def physical():
    return [str(device.physical) for device in find_devices()]


def chosen():
    """Return the detected targets and the messages shown to the user."""
    messages = []
    with events.listening(messages.append):
        targets = [str(target) for target in detect_targets()]
    return targets, "\n".join(event.text for event in messages)


def test_a_login_node_has_no_gpus(machine):
    assert chosen() == ([], "")


def test_gpus_are_listed_in_driver_order_without_those_of_other_jobs(machine):
    machine.with_gpus(*[90402] * 9, 90010, 120001, 110000)
    machine.withhold(12)
    assert physical() == [*["gfx942"] * 9, "gfx90a", "gfx1201"]


def test_the_pci_id_identifies_the_gpu_on_older_kernels(machine):
    machine.write("sys/class/kfd/kfd/topology/nodes/1/properties", f"device_id {0x738C}\n")
    assert physical() == ["gfx908"]


@pytest.mark.parametrize("shift", [0, 28])
def test_partitions_are_one_card(machine, hipbuild, no_toolchains, shift):
    machine.with_gpus(*((90402, bus << 8 | part << shift) for bus in (5, 38) for part in range(8)))
    cards = hipbuild.ok("doctor")["gpus"]
    assert [(c["pci"], c["partitions"]) for c in cards] == [
        ("0000:05:00.0", 8),
        ("0000:26:00.0", 8),
    ]


def test_an_integrated_gpu_is_used_only_if_no_discrete_gpu_is_visible(machine, monkeypatch):
    machine.with_gpus(100306)
    assert chosen()[0] == ["gfx1036"]
    machine.with_gpus(100306, 110000)
    targets, messages = chosen()
    assert targets == ["gfx1100"]
    assert "skipping the integrated GPU (gfx1036)" in messages
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert chosen()[0] == ["gfx1036"]


@pytest.mark.parametrize(
    ("version", "override", "effective", "target", "message"),
    [
        (100301, "10.3.0", "gfx1030", "gfx1030", "load gfx1030 code, so the target is gfx1030"),
        (90012, "9.0.0", "gfx900", "gfx900", "load gfx900 code, so"),
        (90402, "11.0.0", "gfx1100", "gfx942", "which it cannot run"),
        (90402, "9.5.0", "gfx950", "gfx942", "which it cannot run"),
        (110501, "11.0.0", "gfx1100", "gfx1100", "so the target is gfx1100"),
        (110000, "11.5.1", "gfx1151", "gfx1100", "which it cannot run"),
        (90008, "9.0.10", "gfx90a", "gfx908", "which it cannot run"),
        (100301, "gfx1030", "gfx1031", "gfx1031", "this machine has gfx1031"),
    ],
)
def test_an_override_sets_the_target_only_if_it_is_compatible(
    machine, monkeypatch, version, override, effective, target, message
):
    machine.with_gpus(version)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", override)
    assert [str(device.effective) for device in find_devices()] == [effective]
    assert chosen()[0] == [target]
    assert message in chosen()[1]


def test_a_per_node_override_takes_precedence(machine, monkeypatch):
    machine.with_gpus(110001, 100302)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_2", "10.3.0")
    assert chosen()[0] == ["gfx1030", "gfx1100"]


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"ROCR": "2,0", "HIP": "0"}, ["gfx1100"]),
        ({"ROCR": "GPU-000000000000ABC2"}, ["gfx942"]),
        ({"ROCR": "0,7,1"}, ["gfx90a"]),
        ({"ROCR": ""}, []),
        ({"HIP": "1", "CUDA": "0"}, ["gfx942"]),
        ({"HIP": "", "CUDA": "0, 2"}, ["gfx90a", "gfx1100"]),
    ],
)
def test_visibility_variables_select_gpus(machine, monkeypatch, variables, visible):
    machine.with_gpus(90010, 90402, 110000)
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert [str(device.physical) for device in find_devices() if device.is_visible] == visible


def test_rocminfo_runs_without_the_override(machine, monkeypatch):
    machine.with_program("rocminfo", ROCMINFO, before='[ -z "$HSA_OVERRIDE_GFX_VERSION" ] || exit')
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    (device,) = find_devices()
    assert (str(device.physical), str(device.effective)) == ("gfx1031", "gfx1030")
    assert (device.name, device.pci) == ("AMD Radeon RX 6700 XT", "0000:03:00.0")


@pytest.mark.parametrize("document", [[MI210, NEWER, "N/A"], {"gpu_data": [MI210, NEWER]}])
def test_amd_smi_output_is_parsed_before_and_after_version_26(machine, document):
    machine.with_program("amd-smi", f"[WARNING] no groups\n{json.dumps(document, indent=2)}")
    assert physical() == ["gfx90a", "gfx1170"]
    assert find_devices()[0].pci == "0000:c3:00.0"


@pytest.mark.parametrize(
    ("card", "target"),
    [
        ({"Card Model": "0x740f", "GFX Version": "gfx23e"}, "gfx90a"),
        ({"Card Model": "0x7408", "GFX Version": "gfx9010"}, "gfx90a"),
        ({"Card Model": "0xffff", "GFX Version": "gfx11003"}, "gfx1103"),
        ({"GPU ID": "0x738c", "Card model": "0x0c34"}, "gfx908"),
        ({"Card Series": "AMD Radeon RX 7800 XT", "GFX Version": "N/A"}, "gfx1101"),
    ],
)
def test_wrong_ids_from_rocm_smi_are_corrected(machine, card, target):
    machine.with_program("rocm-smi", json.dumps({"card0": card, "system": {"Driver": "6"}}))
    assert physical() == [target]


def test_rocm_agent_enumerator_output_is_parsed(machine):
    machine.with_program("rocm_agent_enumerator", "gfx000\ngfx90a:sramecc+:xnack-\ngfx9-generic")
    assert physical() == ["gfx90a"]


def test_detection_falls_back_to_the_pci_bus_if_tools_fail_or_hang(machine, monkeypatch):
    monkeypatch.setattr("hipbuild.gpu.targets.detection.tools._TIMEOUT_SECONDS", 0.5)
    machine.with_program("rocminfo", "", before="exec sleep 60")
    machine.with_program("amd-smi", "{ driver not initialized")
    machine.write("opt/rocm/bin/rocm-smi", "#!/no/python\n").chmod(0o755)
    machine.on_the_bus("0000:03:00.0", 0x1002, 0x74A1)
    machine.on_the_bus("0000:03:00.1", 0x1002, 0xAB30)
    machine.on_the_bus("0000:04:00.0", 0x10DE, 0x740F)
    targets, messages = chosen()
    assert targets == ["gfx942"]
    assert "rocminfo timed out" in messages


@pytest.mark.parametrize(
    ("value", "targets"), [("amd_gfx90a", ["gfx90a"]), ("nvidia80", []), ("host", []), ("amd_", [])]
)
def test_cray_accel_target_is_used_on_a_login_node(machine, monkeypatch, value, targets):
    monkeypatch.setenv("CRAY_ACCEL_TARGET", value)
    assert chosen()[0] == targets
