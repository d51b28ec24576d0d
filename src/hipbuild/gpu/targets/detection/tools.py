"""GPUs as AMD's programs list them, for machines where the kernel's list cannot be read."""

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
from hipbuild.gpu.targets.detection.variables import shapes_the_list
from hipbuild.gpu.targets.names import misprinted, processor_with_pci_id
from hipbuild.gpu.targets.parse import parse_targets
from hipbuild.gpu.targets.target import Target

_SECONDS = 20


def from_rocminfo() -> Iterator[Device]:
    """Yield the GPUs that rocminfo lists."""
    # An agent's first Name is its own. Later ones are of the code that it runs, generics too.
    for agent in re.split(r"(?m)^Agent \d+", _output_of("rocminfo"))[1:]:
        values = dict(reversed(re.findall(r"(?m)^ +([\w ]+): *(.*?) *$", agent)))
        target = _named(values.get("Name")) if values.get("Device Type") == "GPU" else None
        if target:
            place, node = _number(values.get("BDFID")), _number(values.get("Node"))
            yield Device(
                physical=target,
                source="rocminfo",
                name=values.get("Marketing Name") or None,
                pci=pci_address(0, place) if place else None,
                node=node,
                uuid=values.get("Uuid"),
            )


def from_amd_smi() -> Iterator[Device]:
    """Yield the GPUs that amd-smi lists."""
    document = _json_of("amd-smi", "static", "--json")
    cards = document.get("gpu_data") if isinstance(document, dict) else document
    for card in cards if isinstance(cards, list) else ():
        asic = _texts_in(card, "asic")
        yield from _identified(
            "amd-smi",
            device_id=asic.get("device_id"),
            version=asic.get("target_graphics_version"),
            product=asic.get("market_name"),
            address=_texts_in(card, "bus").get("bdf"),
        )


def from_rocm_smi() -> Iterator[Device]:
    """Yield the GPUs that rocm-smi lists."""
    document = _json_of("rocm-smi", "--showproductname", "--showid", "--showbus", "--json")
    for name in document if isinstance(document, dict) else ():
        card = _texts_in(document, name)
        yield from _identified(
            "rocm-smi",
            # In older versions, the model is the board maker's id.
            device_id=card.get("device id") or card.get("gpu id") or card.get("card model"),
            version=card.get("gfx version"),
            product=card.get("card series"),
            address=card.get("pci bus"),
        )


def from_agent_enumerator() -> Iterator[Device]:
    """Yield the GPUs that rocm_agent_enumerator lists. Its gfx000 is a CPU, and is left out."""
    for target in filter(None, map(_named, _output_of("rocm_agent_enumerator").split())):
        yield Device(physical=target, source="rocm_agent_enumerator")


def _identified(
    source: str,
    *,
    device_id: str | None,
    version: str | None,
    product: str | None,
    address: str | None,
) -> Iterator[Device]:
    # The PCI id comes first, since these programs have misprinted the target.
    processor = processor_with_pci_id(_number(device_id) or 0) or misprinted(version or "")
    if target := _named(processor) or _named(version) or _named(product):
        card = None if address is None else re.sub(r"\.\d$", ".0", address.lower())
        yield Device(physical=target, source=source, name=product, pci=card)


def _named(text: str | None) -> Target | None:
    with suppress(InputError, IndexError):
        processor = parse_targets([text or ""])[0].processor
        return None if processor.endswith("-generic") else Target(processor)
    return None


def _number(text: str | None) -> int | None:
    with suppress(ValueError):
        return int(text or "", 0)
    return None


def _texts_in(document: Any, key: str) -> dict[str, str]:
    # A whole table may be "N/A", as may any value.
    table = document.get(key) if isinstance(document, dict) else None
    pairs = table.items() if isinstance(table, dict) else ()
    return {name.lower(): text for name, text in pairs if isinstance(text, str) and text != "N/A"}


def _json_of(*command: str) -> Any:
    # Warnings may stand around the JSON.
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
    plain = {key: value for key, value in os.environ.items() if not shapes_the_list(key)}
    try:
        return process.run([program, *arguments], env=plain, seconds=_SECONDS)
    except TimeoutError:
        events.warn(f"{name} did not answer within {_SECONDS} s")
    except MissingError as error:
        events.warn(error.message)
    return None
