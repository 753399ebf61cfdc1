"""The sizes of image and field that flowkit accepts."""

from flowkit.core.errors import InputError

MAX_PIXELS = 8192 * 8192
"""Its flow alone takes 512 MB."""
MIN_SIDE = 8
"""Motion needs a neighbourhood to match; files of any size can still be read and scored."""


def check_size(width: int, height: int) -> None:
    """Refuse a size from a file's header before anything is allocated for it."""
    if width < 1 or height < 1:
        raise InputError(f"its size, {width}×{height}, is impossible")
    if width * height > MAX_PIXELS:
        raise InputError(f"its size, {width}×{height}, is over the limit of {MAX_PIXELS:,} pixels")
