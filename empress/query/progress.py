"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def of_bytes(action: str, total: int | None, shown: bool) -> Iterator[Callable[[int], object]]:
    """Gives the function that counts bytes as done."""
    if not shown:
        yield lambda size_bytes: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=action, total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False
    ) as bar:
        yield bar.update
