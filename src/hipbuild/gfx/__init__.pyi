from .detection.choice import detect_targets as detect_targets
from .detection.choice import find_devices as find_devices
