"""What the families share to generate kernels: primitives, inlining, epilogues and vector helpers."""
