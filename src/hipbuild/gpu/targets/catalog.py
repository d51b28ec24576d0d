"""The table of known processors."""

import functools
from pathlib import Path

import msgspec

from hipbuild.base.toml import Table, parse_toml


class Processor(Table, frozen=True):
    """One entry of targets.toml."""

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
        """How many SIMDs a compute unit has."""
        return 4 if self.wavefront == 64 else 2


@functools.cache
def processors() -> dict[str, Processor]:
    """Return the table of processors, by name."""
    text = Path(__file__).with_name("targets.toml").read_text(encoding="utf-8")
    return msgspec.convert(parse_toml(text), dict[str, Processor])


def known_processors() -> list[str]:
    """Return the name of each processor, such as gfx90a."""
    return list(processors())


def is_listed(processor: str) -> bool:
    """Tell whether the table has a processor."""
    return processor in processors()


def processor_with_mach(mach: int) -> str | None:
    """Return the processor that has this number in an ELF header's flags."""
    return next((name for name, entry in processors().items() if entry.mach == mach), None)


def processor_of_product(product: str) -> str | None:
    """Return the processor of one of the best known products, written just as in the table."""
    return next((name for name, entry in processors().items() if product in entry.products), None)


def is_integrated(processor: str) -> bool:
    """Tell whether the table lists a processor as an integrated GPU."""
    return is_listed(processor) and processors()[processor].integrated


def describe(target: object) -> str:
    """Name a target with its products, as in `gfx90a (MI210, MI250, MI250X)`."""
    entry = processors().get(str(target).partition(":")[0])
    return f"{target} ({', '.join(entry.products)})" if entry and entry.products else str(target)
