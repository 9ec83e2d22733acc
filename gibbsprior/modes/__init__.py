"""Minimisers that use a declared structure, one a file."""
