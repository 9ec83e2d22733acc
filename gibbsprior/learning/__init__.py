"""The m-projection of a distribution or of examples."""
