"""`hipbuild doctor`: what stands between a machine or a project and its GPU. It changes nothing."""
