"""The `flowkit` command: registration, and errors turned into exit codes."""

import atexit
import ctypes
import errno
import gc
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import flowkit
from flowkit.core.errors import FlowkitError, InputError, spelling_settings
from flowkit_cli import commands
from flowkit_cli.options import flag_of
from flowkit_cli.terminal import GateFailed, say

DONE, WORSE, BAD_INPUT, BROKEN, INTERRUPTED = 0, 1, 2, 3, 130
"""Exit codes. The last is the shell's for Ctrl-C."""
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
"""glibc's numbers for the parameters of `mallopt`."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if arguments is None:
        _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = sys.argv[1:] if arguments is None else arguments
        with spelling_settings(flag_of):
            _application(*arguments[:1])(args=arguments, prog_name="flowkit")
    except SystemExit as stop:
        # Typer exits with 1 on a closed pipe or an abort, and 1 is kept for a failed gate.
        code = stop.code or DONE
        if code == INTERRUPTED:
            return _stop(INTERRUPTED, "interrupted")
        return _stop(int(code) if code in (DONE, BAD_INPUT) else BROKEN)
    except GateFailed as failure:
        return _stop(WORSE, f"gate failed: {failure}")
    except InputError as error:
        return _stop(BAD_INPUT, f"error: {error}")
    except OSError as error:
        # Even asking whether a path is a folder can fail for the path's own sake.
        if error.filename and error.errno in (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG):
            return _stop(BAD_INPUT, f"error: {error.filename}: {error.strerror}")
        return _stop(BROKEN, f"failed: {error}")
    except FlowkitError as error:
        return _stop(BROKEN, f"failed: {error}")
    except ModuleNotFoundError as error:
        return _stop(
            BROKEN,
            f"failed: this needs the package {str(error.name).partition('.')[0]}, which is not "
            "installed. Installing flowkit with pip, without --no-deps, brings all that it needs",
        )
    except MemoryError:
        return _stop(BROKEN, "failed: out of memory")
    except KeyboardInterrupt:
        return _stop(INTERRUPTED, "interrupted")
    except Exception:
        with suppress(OSError):
            traceback.print_exc()
        return _stop(BROKEN, "failed: an unexpected error; please report it with the lines above")
    return _stop(DONE)


def _tune_process() -> None:
    """Settings for the whole process, which a library must leave to its caller."""
    # Otherwise a quarter of a short command goes on searching numba's and torch's objects for
    # garbage as they load, and a fifth on taking them apart.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    # Torch's idle threads would spin 30 times as long, which doubles a run on shared cores.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Otherwise glibc gives each frame's arrays back, and the next faults in fresh pages.
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def _application(asked: str = "") -> typer.Typer:
    # Rich help would force colours under GitHub Actions and read brackets in paths as markup.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    found = {
        one.name.replace("_", "-"): one.name for one in pkgutil.iter_modules(commands.__path__)
    }
    # A command starts sooner without the imports of the others.
    for name in [asked] if asked in found else found:
        app.command(name, cls=_Command)(import_module(f"{commands.__name__}.{found[name]}").command)
    return app


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A command's module may define `on_bad_usage(given, message)`, to clean up first."""
        try:
            self._refuse_repeats(ctx, list(args))
            return super().parse_args(ctx, list(args))
        except Exception as error:
            hook = getattr(sys.modules[self.callback.__module__], "on_bad_usage", None)
            if hook and args and not isinstance(error, typer.Exit):
                lax = self.context_class(self, resilient_parsing=True, ignore_unknown_options=True)
                hook(self.make_parser(lax).parse_args(list(args))[0], str(error))
            raise

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Typer would keep only the last value."""
        given: list[Any] = self.make_parser(ctx).parse_args(args)[2]
        for one in given:
            takes_value = not getattr(one, "is_flag", False) or one.secondary_opts
            if given.count(one) > 1 and takes_value and not one.multiple:
                raise InputError(f"{one.opts[0]} is given more than once; it takes one value")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer groups options only in its Rich help."""
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for one in self.get_params(ctx):
            if record := one.get_help_record(ctx):
                group = getattr(one, "rich_help_panel", None) or f"{one.param_type_name.title()}s"
                groups.setdefault(group, []).append(record)
        for group, records in groups.items():
            if records:
                with formatter.section(group):
                    formatter.write_dl(records, col_max=24)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"flowkit {flowkit.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Dense motion between images: optical flow, stereo and affine alignment.

    Exit codes: 0 done, 1 a gate failed, 2 bad usage or input, 3 the run failed, 130 interrupted.
    """


def _stop(code: int, message: str = "") -> int:
    if message:
        say(f"flowkit: {message}")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Otherwise Python tries again as it exits, and replaces the code with 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if stream is sys.stdout and code == DONE:
                code = BROKEN
    return code
