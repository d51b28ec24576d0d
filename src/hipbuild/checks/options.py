"""The settings that checks use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The subset of `Settings` that checks need."""

    runtime_paths: Sequence[str]
    max_glibc: str | None
    runner: Sequence[str]
    timeout: int
    virtual_gpu: bool
    cache_dir: Path
    value_cache: ValueCache
    host_compiler: str | None

    @classmethod
    def of(cls, settings: Settings) -> "CheckOptions":
        """Extract the options from `settings`."""
        return cls(
            runtime_paths=settings.runtime_paths,
            max_glibc=settings.max_glibc,
            runner=settings.runner,
            timeout=settings.check_timeout,
            virtual_gpu=settings.virtual_gpu,
            cache_dir=settings.cache_dir,
            value_cache=settings.value_cache,
            host_compiler=settings.host_compiler,
        )
