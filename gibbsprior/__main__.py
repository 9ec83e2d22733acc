"""``python -m gibbsprior``."""

from gibbsprior.edges.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
