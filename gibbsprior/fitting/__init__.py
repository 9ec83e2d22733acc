"""``fit``: the m-projection of examples."""
