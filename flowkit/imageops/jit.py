"""How kernels are compiled."""

import gc
import re
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# No "reassoc": sums keep their written order, so results cannot depend on how work is split.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
_OPTIONS["no_cfunc_wrapper"] = True  # No kernel is called from C, and a wrapper repeats its code.
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from flowkit\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _fingerprint(path: Path) -> int:
    """Of a source file and all that it imports from this package, which a kernel may inline."""
    source, imported = path.read_text("utf-8"), []
    for home, names in _IMPORT.findall(source):
        folder = _PACKAGE.joinpath(*home.split("."))
        imported += [folder, *(folder / name for name in re.findall(r"\w+", names))]
    files = filter(Path.is_file, (one.with_suffix(".py") for one in imported))
    return zlib.crc32(f"{source}{list(map(_fingerprint, files))}".encode())


class _Cache(FunctionCache):
    """Numba's own first imports all that it needs to compile, which takes 0.3 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on first use, and keep the machine code on disk."""
    # Numba files its cache under this name, and would miss an edit to a helper in another file.
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename)):08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        warnings.warn(
            "no cache folder is writable, so every run compiles; set NUMBA_CACHE_DIR", stacklevel=1
        )
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into the kernels that call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


@contextmanager
def when_compiling(callback: Callable[[], None]) -> Iterator[None]:
    """Call back once if anything in the block must be compiled rather than loaded.

    Garbage collection pauses while numba compiles, of which it would take a sixth.
    """
    first, collecting = threading.Lock(), []

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            collecting.append(gc.isenabled())
            gc.disable()
            if first.acquire(blocking=False):
                callback()

        def on_end(self, _: object) -> None:
            if collecting and collecting.pop():
                gc.enable()

    with event.install_listener("numba:compile", Listener()):
        yield
