"""One algorithm a file. They take arrays, operators and functions, never bodies."""
