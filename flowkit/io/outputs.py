"""What a named output may replace: an earlier result or drawing, but never a photo."""

from collections.abc import Iterable
from pathlib import Path

from flowkit.core.errors import InputError, setting
from flowkit.io.fields import FIELD_FORMATS, read_field
from flowkit.io.images import PICTURE_SUFFIXES
from flowkit.io.marks import DRAWN, is_marked
from flowkit.io.video import is_video_name


def check_replaceable(paths: Iterable[Path], *, overwrite: bool, mark: str = DRAWN) -> None:
    """Refuse to replace a picture or video that does not bear `mark`, unless `overwrite`."""
    for path in () if overwrite else paths:
        if path.is_file() and path.stat().st_size and not _is_ours(path, mark):
            raise InputError(
                f"{path}: it exists, and may be a photo or footage rather than an earlier result; "
                f"choose another name, or replace it with {setting('overwrite')}"
            )


def check_unchanged(path: Path, content: bytes, *, overwrite: bool) -> None:
    """A default name replaces only a file of the same bytes, unless `overwrite`."""
    if not overwrite and path.exists() and path.read_bytes() != content:
        raise InputError(
            f"{path}: it exists, and is not this command's result; name another with "
            f"{setting('output')}, or replace it with {setting('overwrite')}"
        )


def _is_ours(path: Path, mark: str) -> bool:
    suffix = path.suffix.lower()
    is_picture = suffix in PICTURE_SUFFIXES
    if suffix in FIELD_FORMATS and FIELD_FORMATS[suffix].holds_photos:
        if is_picture and is_marked(path, mark):
            return True
        try:
            field = read_field(path)
        except InputError:
            return False
        # KITTI's flow shows itself by its validity channel. Its disparity is any grey photo.
        return not is_picture or field.ndim == 3
    return not (is_picture or is_video_name(path)) or is_marked(path, mark)
