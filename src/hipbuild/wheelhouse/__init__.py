"""The wheelhouse: files, their records, and index pages that are made from those."""
