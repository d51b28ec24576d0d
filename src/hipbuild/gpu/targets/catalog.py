"""The table of known GPU architectures, which LLVM calls processors."""

import functools
from pathlib import Path

import msgspec

from hipbuild.base.toml import Table, parse_toml


class Processor(Table, frozen=True):
    """The hardware facts of one GPU architecture, such as gfx90a, from targets.toml."""

    mach: int
    wavefront: int = 32
    waves: int = 16
    lds_kb: int = 64
    registers: int = 1024
    addressable: int = 256
    generic: str | None = None
    sibling: str | None = None
    features: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    integrated: bool = False

    @property
    def simds(self) -> int:
        """The number of SIMD units in a compute unit."""
        return 4 if self.wavefront == 64 else 2


@functools.cache
def processors() -> dict[str, Processor]:
    """Return every known GPU architecture, keyed by its name, such as gfx90a."""
    text = Path(__file__).with_name("targets.toml").read_text(encoding="utf-8")
    return msgspec.convert(parse_toml(text), dict[str, Processor])


def known_processors() -> list[str]:
    """Return the name of every known GPU architecture, such as gfx90a."""
    return list(processors())


def is_listed(processor: str) -> bool:
    """Return whether hipbuild knows the GPU architecture `processor`, such as gfx90a."""
    return processor in processors()


def processor_with_mach(mach: int) -> str | None:
    """Return the GPU architecture for the EF_AMDGPU_MACH value in an ELF header's flags."""
    return next((name for name, entry in processors().items() if entry.mach == mach), None)


def processor_of_product(product: str) -> str | None:
    """Return the GPU architecture of a product such as MI210, spelled as in targets.toml."""
    return next((name for name, entry in processors().items() if product in entry.products), None)


def is_integrated(processor: str) -> bool:
    """Return whether a processor is a known integrated GPU."""
    return is_listed(processor) and processors()[processor].integrated


def describe(target: object) -> str:
    """Format a target with its products, as in `gfx90a (MI210, MI250, MI250X)`."""
    entry = processors().get(str(target).partition(":")[0])
    return f"{target} ({', '.join(entry.products)})" if entry and entry.products else str(target)
