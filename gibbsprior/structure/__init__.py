"""The forms that a prior may declare, which the fast algorithms work on."""
