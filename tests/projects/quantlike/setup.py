import os
import subprocess
import sys

import setuptools


class ForOnePython(setuptools.Distribution):
    def has_ext_modules(self):
        return True


if "bdist_wheel" in sys.argv and os.environ.get("BNB_SKIP_CMAKE") != "1":
    subprocess.run(["cmake", "-B", "cpu-build"], check=True)
    subprocess.run(["cmake", "--build", "cpu-build"], check=True)

setuptools.setup(distclass=ForOnePython)
