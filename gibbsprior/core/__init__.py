"""What every layer shares: result types, errors, checks of input, precision and devices."""
