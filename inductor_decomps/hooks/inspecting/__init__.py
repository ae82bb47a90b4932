"""What only `inspect` and the emulation of a GPU need from torch. The plugin works without it."""
