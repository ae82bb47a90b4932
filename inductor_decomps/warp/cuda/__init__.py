"""The Triton warp kernels."""
