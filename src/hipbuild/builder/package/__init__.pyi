from .artifact import package_output as package_output
from .manifest import manifest_for as manifest_for
