"""The `unsmear` command. Nothing here imports torch, so that --help answers at once."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

from unsmear.cli.conditions import conditions
from unsmear.cli.console import say
from unsmear.cli.demo import demo
from unsmear.cli.evaluate import evaluate
from unsmear.cli.export import export
from unsmear.cli.models import models
from unsmear.cli.pairs import pairs
from unsmear.cli.restore import restore
from unsmear.cli.simulate import simulate
from unsmear.cli.stack import stack
from unsmear.cli.train import train
from unsmear.errors import UnsmearError, UsageError, cause, is_out_of_memory

_OBJECTS_OF_TORCH = 250_000  # roughly; importing it makes more

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo)
app.command()(restore)
app.command()(stack)
app.add_typer(simulate, name="simulate")
app.command()(conditions)
app.command()(pairs)
app.command()(evaluate)
app.command()(train)
app.command()(export)
app.command()(models)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"unsmear {version('unsmear')}")
        raise typer.Exit


@app.callback()
def _describe(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Remove and simulate motion blur and atmospheric turbulence."""
    if context.invoked_subcommand != "train":  # a process that waits for its peers could not act on a signal
        context.with_resource(_tidy_on_signals())


@contextmanager
def _tidy_on_signals() -> Iterator[None]:
    """`kill` and a closed terminal unwind as Ctrl-C does, which removes what was half written."""
    stops = (stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP"))
    with ExitStack() as handlers:
        for stop in stops:
            if (before := signal.getsignal(stop)) not in (signal.SIG_IGN, None):  # nohup's choice stands
                signal.signal(stop, lambda number, _: sys.exit(128 + number))
                handlers.callback(signal.signal, stop, before)
        yield


def _spare_imports_from_collection() -> None:
    """torch's modules live for good, and searching them for garbage took a quarter of a small job's time."""
    usual = gc.get_threshold()

    def settle(phase: str, details: dict[str, int]) -> None:
        gc.freeze()
        gc.set_threshold(*usual)
        gc.callbacks.remove(settle)

    def finish() -> None:
        gc.freeze()
        gc.collect()  # of nothing, but it runs `settle` if nothing else has
        if "triton" in sys.modules:  # which would report each of its spared objects as a leak
            gc.unfreeze()

    gc.set_threshold(_OBJECTS_OF_TORCH)
    gc.callbacks.append(settle)
    atexit.register(finish)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 if any input failed and 2 for misuse."""
    if arguments is None:  # the process is ours
        _spare_imports_from_collection()
    # The codecs remark on harmless oddities without naming the file; real failures are reported with its name.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for codec in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(codec).setLevel(logging.CRITICAL)
    try:
        app(arguments, prog_name="unsmear")
    except Exception as error:
        if not (isinstance(error, UnsmearError | OSError) or is_out_of_memory(error)):
            raise
        file = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        say(f"error: {file}{cause(error)}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
