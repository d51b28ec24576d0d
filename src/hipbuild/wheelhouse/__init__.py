"""The wheelhouse: files, their records, and index pages that are made from those."""

from typing import TYPE_CHECKING

from hipbuild import lazy

if TYPE_CHECKING:
    from hipbuild.wheelhouse.catalog import builds_of, by_index, precedence, stored_summaries
    from hipbuild.wheelhouse.describe import manifest_for, manifest_of_file
    from hipbuild.wheelhouse.faults import Fault, audit
    from hipbuild.wheelhouse.index import (
        apply_results,
        offer,
        offer_all,
        promote,
        withdrawn_error,
        yank,
    )
    from hipbuild.wheelhouse.listed import Listed, overview
    from hipbuild.wheelhouse.manifest import Manifest, Variant
    from hipbuild.wheelhouse.reader import Reader, at_hand, fetch, open_reader, place_of
    from hipbuild.wheelhouse.results import Verification, filled_in, for_target, standing_results
    from hipbuild.wheelhouse.standing import (
        Build,
        current_in,
        index_for,
        newness,
        release_of,
        target_of,
    )
    from hipbuild.wheelhouse.store import Wheelhouse, check_hash
else:
    __getattr__ = lazy.imports_of(__file__)

__all__ = [
    "Build",
    "Fault",
    "Listed",
    "Manifest",
    "Reader",
    "Variant",
    "Verification",
    "Wheelhouse",
    "apply_results",
    "at_hand",
    "audit",
    "builds_of",
    "by_index",
    "check_hash",
    "current_in",
    "fetch",
    "filled_in",
    "for_target",
    "index_for",
    "manifest_for",
    "manifest_of_file",
    "newness",
    "offer",
    "offer_all",
    "open_reader",
    "overview",
    "place_of",
    "precedence",
    "promote",
    "release_of",
    "standing_results",
    "stored_summaries",
    "target_of",
    "withdrawn_error",
    "yank",
]
