"""Detect GPUs by running AMD's tools, on machines where /sys/class/kfd is unreadable."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hipbuild.base import events, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.gpu.targets.detection.device import Device, pci_address
from hipbuild.gpu.targets.detection.sysfs import system_path
from hipbuild.gpu.targets.detection.variables import affects_gpu_list
from hipbuild.gpu.targets.names import misprinted, processor_with_pci_id
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target

_TIMEOUT_SECONDS = 20


def from_rocminfo() -> Iterator[Device]:
    """Yield the GPUs that rocminfo lists."""
    # Keep an agent's first `Name`. Later ones list the ISAs that it runs, including generic ones.
    for agent in re.split(r"(?m)^Agent \d+", _output_of("rocminfo"))[1:]:
        values = dict(reversed(re.findall(r"(?m)^ +([\w ]+): *(.*?) *$", agent)))
        target = _parse_target(values.get("Name")) if values.get("Device Type") == "GPU" else None
        if target:
            location = _parse_int(values.get("BDFID"))
            node = _parse_int(values.get("Node"))
            yield Device(
                physical=target,
                source="rocminfo",
                name=values.get("Marketing Name") or None,
                pci=pci_address(0, location) if location else None,
                node=node,
                uuid=values.get("Uuid"),
            )


def from_amd_smi() -> Iterator[Device]:
    """Yield the GPUs that amd-smi lists."""
    document = _json_of("amd-smi", "static", "--json")
    cards = document.get("gpu_data") if isinstance(document, dict) else document
    for card in cards if isinstance(cards, list) else ():
        asic = _string_fields(card, "asic")
        yield from _identify(
            "amd-smi",
            device_id=asic.get("device_id"),
            version=asic.get("target_graphics_version"),
            product=asic.get("market_name"),
            address=_string_fields(card, "bus").get("bdf"),
        )


def from_rocm_smi() -> Iterator[Device]:
    """Yield the GPUs that rocm-smi lists."""
    document = _json_of("rocm-smi", "--showproductname", "--showid", "--showbus", "--json")
    for name in document if isinstance(document, dict) else ():
        card = _string_fields(document, name)
        yield from _identify(
            "rocm-smi",
            # In older versions, "card model" is the board vendor's id, so try it last.
            device_id=card.get("device id") or card.get("gpu id") or card.get("card model"),
            version=card.get("gfx version"),
            product=card.get("card series"),
            address=card.get("pci bus"),
        )


def from_agent_enumerator() -> Iterator[Device]:
    """Yield the GPUs that rocm_agent_enumerator lists. Skip gfx000, which is a CPU."""
    for target in filter(None, map(_parse_target, _output_of("rocm_agent_enumerator").split())):
        yield Device(physical=target, source="rocm_agent_enumerator")


def _identify(
    source: str,
    *,
    device_id: str | None,
    version: str | None,
    product: str | None,
    address: str | None,
) -> Iterator[Device]:
    # Prefer the PCI id, because some versions of these tools print the wrong target.
    processor = processor_with_pci_id(_parse_int(device_id) or 0) or misprinted(version or "")
    if target := _parse_target(processor) or _parse_target(version) or _parse_target(product):
        card = None if address is None else re.sub(r"\.\d$", ".0", address.lower())
        yield Device(physical=target, source=source, name=product, pci=card)


def _parse_target(text: str | None) -> Target | None:
    with suppress(InputError, IndexError):
        processor = parse_targets([text or ""])[0].processor
        return None if processor.endswith("-generic") else Target(processor)
    return None


def _parse_int(text: str | None) -> int | None:
    with suppress(ValueError):
        return int(text or "", 0)
    return None


def _string_fields(document: Any, key: str) -> dict[str, str]:
    # The tools print "N/A" in place of a value, or even of an entire table.
    table = document.get(key) if isinstance(document, dict) else None
    pairs = table.items() if isinstance(table, dict) else ()
    return {name.lower(): text for name, text in pairs if isinstance(text, str) and text != "N/A"}


def _json_of(*command: str) -> Any:
    # The tools may print warnings before or after the JSON.
    output = _output_of(*command)
    for start in re.finditer(r"(?m)^[{[]", output):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    return None


def _output_of(name: str, *arguments: str) -> str:
    result = run_tool(name, *arguments)
    return result.stdout if result else ""


def run_tool(name: str, *arguments: str) -> process.ProcessResult | None:
    """Run one of AMD's programs. Return None if it is missing, cannot start or hangs."""
    program = shutil.which(name) or shutil.which(system_path(f"/opt/rocm/bin/{name}"))
    if not program:
        return None
    env = {key: value for key, value in os.environ.items() if not affects_gpu_list(key)}
    try:
        return process.run([program, *arguments], env=env, seconds=_TIMEOUT_SECONDS)
    except TimeoutError:
        events.warn(f"{name} timed out after {_TIMEOUT_SECONDS} s")
    except MissingError as error:
        events.warn(error.message)
    return None
