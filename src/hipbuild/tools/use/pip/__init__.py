"""Projects that pip installs: requirements files, and the manifests of conda and pixi."""
