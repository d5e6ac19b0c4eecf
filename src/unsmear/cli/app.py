"""The `unsmear` command. Nothing here imports torch, so that --help answers at once."""

import logging
import sys
import warnings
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
from unsmear.errors import UnsmearError, UsageError, cause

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
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Remove and simulate motion blur and atmospheric turbulence."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 if any input failed and 2 for misuse."""
    # The codecs remark on harmless oddities without naming the file; real failures are reported with its name.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for codec in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(codec).setLevel(logging.CRITICAL)
    try:
        app(arguments, prog_name="unsmear")
    except (UnsmearError, OSError) as error:
        file = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        say(f"error: {file}{cause(error)}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
