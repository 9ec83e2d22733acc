"""Chains that grow in place, so that many extensions take time linear in their total."""

import numpy as np


class _Buffer(np.ndarray):
    """Chains with spare room, of which the first ``filled`` draws are in use."""

    filled = 0


def appended(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Arrays led by (chain, draw), joined. ``old`` keeps its values, and may share its memory."""
    kept, total = old.shape[1], old.shape[1] + new.shape[1]
    buffer = old
    while isinstance(buffer.base, np.ndarray):
        buffer = buffer.base
    is_last = isinstance(buffer, _Buffer) and buffer.filled == kept and total <= buffer.shape[1]
    if not (is_last and old.__array_interface__ == buffer[:, :kept].__array_interface__):
        # Room that is never written to takes no memory.
        buffer = _Buffer((len(new), 2 * total, *new.shape[2:]), new.dtype)
        buffer[:, :kept] = old
    assert isinstance(buffer, _Buffer)
    buffer[:, kept:total], buffer.filled = new, total
    return np.asarray(buffer)[:, :total]
