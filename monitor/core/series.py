"""Series."""

from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["gauge", "count", "share", "errors", "new"]
"""How a feature behaves: any number; a count; a count out of the window's lines; such a count whose rise is
never normal; the weight of messages never seen before."""
