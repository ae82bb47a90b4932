"""Pooling, padding, `unfold` and `fold`: windows whose places follow from the sizes alone."""
