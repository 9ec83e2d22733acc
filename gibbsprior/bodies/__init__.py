"""Star bodies, one family of gauges a file."""
