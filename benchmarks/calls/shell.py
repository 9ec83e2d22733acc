"""Import, the shell commands, files and plots."""

import sys

from calls import Call

CALLS = [
    Call("import gibbsprior", "", lambda: [sys.executable, "-c", "import gibbsprior"]),
]
