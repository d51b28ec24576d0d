"""Present a virtual GPU to the unmodified HIP and HSA runtimes. It does not run kernels."""
