"""The one progress bar."""

from tqdm import tqdm


def progress_bar(total: int | None, label: str, progress: bool | None) -> tqdm:
    """A bar that is always shown, never shown, or (None) shown on a terminal for long runs."""
    if progress is None:
        return tqdm(total=total, desc=label, delay=2, disable=None, leave=False)
    return tqdm(total=total, desc=label, disable=not progress)
