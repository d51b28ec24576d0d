"""The wheelhouse: files, their records, and index pages that are made from those."""

from hipbuild.wheelhouse.index import offer, promote
from hipbuild.wheelhouse.manifest import Manifest, Variant
from hipbuild.wheelhouse.store import Wheelhouse

__all__ = ["Manifest", "Variant", "Wheelhouse", "offer", "promote"]
