"""Facts about torch: its file layout, its HIP version, its indexes and its related packages."""
