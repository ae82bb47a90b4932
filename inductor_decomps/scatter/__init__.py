"""Scatters: `scatter_add`, `scatter_reduce`, `index_add`, `index_reduce`, accumulating `index_put`."""
