"""Package a build's output as a wheel or an archive, with its provenance."""
