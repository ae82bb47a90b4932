"""The C++ warp kernels."""
