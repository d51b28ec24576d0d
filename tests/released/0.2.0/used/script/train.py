# /// script
# requires-python = ">=3.10"
# dependencies = ["tiny==1.0+rocm.7.2.gfx90a.h850019f5"]
#
# [tool.uv.sources]
# tiny = { path = "vendor/tiny-1.0+rocm.7.2.gfx90a.h850019f5-py3-none-linux_x86_64.whl" }
#
# [tool.hipbuild-undo]
# tiny = { dependencies = ["tiny>=0.5"], sources = [] }
# ///
