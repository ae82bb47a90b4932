"""On a GPU, each pixel gathers its own taps in Inductor's loops."""
