"""Files, plots and the command line."""
