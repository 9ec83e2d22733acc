"""The terms of a posterior: each has an energy, and may declare its structure."""
