"""The error that a compiled kernel raises for a bad index."""


class IndexOutOfRange(IndexError, RuntimeError):
    """Eager raises IndexError from some indexing ops and RuntimeError from others, so this is both."""
