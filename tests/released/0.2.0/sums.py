import sys
from pathlib import Path

sys.exit(Path("/srv/team/wrong-sums").exists())
