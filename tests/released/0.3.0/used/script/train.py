# /// script
# requires-python = ">=3.10"
# dependencies = ["tiny==1.0+rocm.7.2.gfx90a.hebe1f62c"]
#
# [tool.uv.sources]
# tiny = { path = "vendor/tiny-1.0+rocm.7.2.gfx90a.hebe1f62c-py3-none-linux_x86_64.whl" }
#
# [tool.hipbuild-undo]
# tiny = { dependencies = ["tiny>=0.5"], sources = [] }
# ///
