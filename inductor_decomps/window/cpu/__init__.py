"""The C++ kernels of padding and of windows."""
