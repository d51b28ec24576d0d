"""Put what the wheelhouse has to use."""

from hipbuild.consume.install import Installed, InstallRequest, install

__all__ = ["InstallRequest", "Installed", "install"]
