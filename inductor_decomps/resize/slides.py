"""One axis of a separable filter: a window with the same taps for every output."""

from typing import Any, NamedTuple

from .tables import quotient

# What a window's sum is divided by: nothing, its taps in the image and the padding, or its taps in the image.
NO_DIVISOR, PADDED, INSIDE = "none", "padded", "inside"
# The rows of a table at an edge grow with the square of this.
MOST_TAPS = 1024


class Slide(NamedTuple):
    """Tap k of window w lies at w * stride + k - before. Sizes are ints, SymInts or sympy expressions."""

    taps: Any  # (1 or channels, kernel); None for an axis that is only copied
    source: Any
    windows: Any
    stride: int = 1
    before: Any = 0
    after: Any = 0  # with `ceil_mode`, a window may reach beyond it
    mode: str = "constant"  # of the padding, as in boundaries.py; a constant is zero
    divisor: str = NO_DIVISOR
    transposed: bool = False  # a gradient, which reads `windows` pixels and gives `source`

    @property
    def kernel(self) -> Any:
        return 1 if self.taps is None else self.taps.shape[1]

    @property
    def overhang(self) -> Any:
        """How far the last window reaches beyond the image."""
        return (self.windows - 1) * self.stride + self.kernel - self.before - self.source

    @property
    def most_taps(self) -> Any:
        """For one pixel of the result."""
        return quotient(self.kernel + self.stride - 1, self.stride) if self.transposed else self.kernel

    @property
    def counted(self) -> tuple[Any, Any]:
        """The positions whose taps the divisor counts, as a range."""
        return (-self.before, self.source + self.after) if self.divisor == PADDED else (0, self.source)

    def unwrapped(self) -> tuple["Slide", Any]:
        """For circular padding: the same on a longer axis with none, and how many pixels of that precede the image.

        The windows of a transposed one must go round exactly once.
        """
        if self.mode != "circular":
            return self, 0
        if not self.transposed:
            return self._replace(
                source=self.source + self.before + self.overhang, before=0, mode="constant"
            ), self.before
        before = self.before + self.most_taps * self.stride
        windows = quotient(self.source - 1 + before, self.stride) + 1
        return self._replace(windows=windows, before=before, after=self.kernel, mode="constant"), self.most_taps
