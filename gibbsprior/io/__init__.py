"""Files: saved priors, and the arrays that the command line reads and writes."""
