from .description import targets_described_in as targets_described_in
from .detection.choice import detect_targets as detect_targets
from .detection.choice import find_devices as find_devices
from .hints import suggest_target as suggest_target
