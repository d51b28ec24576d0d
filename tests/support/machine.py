"""A fake /sys and /dev for a machine with AMD GPUs, and fakes of AMD's programs."""

import shlex
from dataclasses import dataclass
from pathlib import Path

NODES = "sys/class/kfd/kfd/topology/nodes"


@dataclass
class Machine:
    root: Path

    def write(self, name, text=""):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def with_gpus(self, *versions):
        """Each is a gfx_target_version, or that with a location_id. Node 0 is the CPU."""
        self.write("dev/kfd")
        self.write("sys/module/amdgpu/version", "6.16.13\n")
        self.write(f"{NODES}/0/properties", "cpu_cores_count 64\ngfx_target_version 0\n")
        for node, each in enumerate(versions, 1):
            version, location = each if isinstance(each, tuple) else (each, node << 8)
            self.write(f"dev/dri/renderD{127 + node}")
            self.write(
                f"{NODES}/{node}/properties",
                f"simd_count 416\ngfx_target_version {version}\nlocation_id {location}\n"
                f"domain 0\ndrm_render_minor {127 + node}\nunique_id {0xABC0 + node}\n",
            )

    def withhold(self, node):
        """Deny access as a scheduler's cgroup does. Even root cannot read a directory as a file."""
        (path := self.root / NODES / str(node) / "properties").unlink()
        path.mkdir()

    def on_the_bus(self, address, vendor, device):
        self.write(f"sys/bus/pci/devices/{address}/vendor", f"{vendor:#06x}\n")
        self.write(f"sys/bus/pci/devices/{address}/device", f"{device:#06x}\n")

    def with_program(self, name, output, before=""):
        text = f"#!/bin/sh\n{before}\nprintf '%s\\n' {shlex.quote(output)}\n"
        self.write(f"opt/rocm/bin/{name}", text).chmod(0o755)
