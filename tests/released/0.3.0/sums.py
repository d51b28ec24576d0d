import os
import sys

sys.exit(os.environ.get("WRONG_SUMS"))
