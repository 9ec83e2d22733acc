"""Calibration, and the comparison of priors."""
