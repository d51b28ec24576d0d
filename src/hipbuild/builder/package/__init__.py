"""Pack what a build made as a wheel or an archive, with its provenance."""
