"""`flowkit compile`."""

import time

from flowkit_cli.terminal import ProgressBar, print_lines


def command() -> None:
    """Compile the solver ahead of its first use, as for a container image.

    The machine code goes beside the package, or into $NUMBA_CACHE_DIR if that is set.
    """
    from flowkit.precompile import precompile

    start = time.perf_counter()
    with ProgressBar() as progress:
        precompile(progress)
    print_lines(f"Every solver is compiled, after {time.perf_counter() - start:.0f} s")
