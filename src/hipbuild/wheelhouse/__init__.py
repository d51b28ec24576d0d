"""The wheelhouse: files, their records, and index pages that are made from those."""

from hipbuild.wheelhouse.index import apply_results, offer, promote, withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest, manifest_for
from hipbuild.wheelhouse.overview import Listed, overview
from hipbuild.wheelhouse.results import Verification, filled_in, standing_results
from hipbuild.wheelhouse.standing import target_of
from hipbuild.wheelhouse.store import Wheelhouse

__all__ = [
    "Listed",
    "Manifest",
    "Verification",
    "Wheelhouse",
    "apply_results",
    "filled_in",
    "manifest_for",
    "offer",
    "overview",
    "promote",
    "standing_results",
    "target_of",
    "withdrawn_error",
]
