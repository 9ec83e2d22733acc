"""Writing files whole, and never over others unasked."""

import itertools
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary path whose file takes the place of ``path`` if the block succeeds.

    As with a plain write, a symbolic link is followed and a file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists, and is not an ordinary file.")
    draft = target.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    # The new contents of a private file are never open to others.
    draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Outputs:
    """The files of one command. They are checked before its work, and appear together after it.

    Args:
        folder: Where they go. It is created when the first is written.
        names: Every file that the command may write.
        force: Whether to replace the files of an earlier run.
    """

    def __init__(self, folder: Path, names: Collection[str], force: bool) -> None:
        self.folder, self.names = folder, names
        self.written: list[Path] = []
        self._drafts = ExitStack()
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(f"{nearest} is not a folder that you can write in. Change --out.")
        for path in (folder / name for name in names):
            if path.is_dir():
                raise ValueError(f"{path} is a folder, so it cannot be written. Change --out.")
            if path.exists() and not force:
                raise ValueError(f"{path} exists. Pass --force to replace it, or change --out.")

    def draft(self, name: str) -> Path:
        """Where to write the file ``name``."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.written.append(self.folder / name)
        return self._drafts.enter_context(staged(self.folder / name))

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, *error: Any) -> None:
        self._drafts.__exit__(*error)
        if error[0] is None:
            # What an earlier run left would be taken for a result of this one.
            for path in {self.folder / name for name in self.names} - set(self.written):
                path.unlink(missing_ok=True)
            print("Wrote " + ", ".join(map(str, self.written)))


def spreadsheet_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * (is_formula and not re.fullmatch(r"-[\d.,]+(e[-+]?\d+)?", name)) + name


def output_folder(chosen: Path | None, default: str, force: bool) -> Path:
    """The chosen folder, or else the first of default, default-2, … that does not exist."""
    if chosen is not None or force:
        return chosen or Path(default)
    numbered = (Path(f"{default}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([Path(default)], numbered) if not path.exists())
