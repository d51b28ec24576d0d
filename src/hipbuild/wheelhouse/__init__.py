"""The wheelhouse: stored artifacts, their records, and the generated index pages."""
