"""The families of bodies that ``fit`` can learn, one a file."""
