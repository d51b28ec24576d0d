from .artifact import package_output as package_output
