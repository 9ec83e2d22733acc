"""The refusals that the manual lists."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")

# In both tables, the last column but one quotes the message.
ROWS = {
    row[1]: row[0] for row in re.finditer(r"^\|.*\| `([^`|]+)` \|[^|]*\|$", _PAGE, re.MULTILINE)
}
