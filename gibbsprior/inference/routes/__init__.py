"""From declared structure to the sampler, the mode and the evidence. Start at ``table.py``."""
