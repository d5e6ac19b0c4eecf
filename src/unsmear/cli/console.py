"""Results go to stdout; progress and messages to stderr. File names are never read as markup."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from unsmear.jobs.batch import Outcome

_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_LOG_SECONDS = 10


def printable(text: object) -> str:
    """Escape control characters and undecodable bytes, so that a name cannot drive the terminal or split a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


def say(message: object, style: str | None = None) -> None:
    _stderr.print(printable(message), style=style)


def warn_ignored(when: str, **given: object) -> None:
    """Name the options whose value here is true."""
    if options := [f"--{name.replace('_', '-')}" for name, value in given.items() if value]:
        say(f"warning: ignored {when}: {', '.join(options)}", "yellow")


def result(line: object) -> None:
    """A line for a person at a terminal, or its exact bytes for a pipe."""
    if sys.stdout.isatty():
        print(printable(line))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(os.fsencode(f"{line}\n"))
        sys.stdout.buffer.flush()


def show_outcome(outcome: "Outcome", quiet: bool = False) -> None:
    if outcome.error:
        say(f"error: {outcome.source}: {outcome.error}", "red")
        return
    if outcome.note and not quiet:
        say(f"{outcome.source}: {outcome.note}")
    for loss in outcome.losses:
        say(f"warning: {outcome.source}: {loss}", "yellow")
    result(outcome.target)


@contextmanager
def progress_bar(label: str, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes each finished share of the work. A log gets a line now and then, not a bar."""
    columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    live = _stderr.is_terminal and not quiet
    with Progress(
        *columns, console=_stderr, transient=True, disable=not live, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(label, total=1)
        state = bar.tasks[0]
        logged = time.monotonic()

        def advance(share: float) -> None:
            nonlocal logged
            bar.advance(task, share)
            wait = max(_LOG_SECONDS, (state.elapsed or 0) / 10)
            if not quiet and not live and state.time_remaining and time.monotonic() - logged > wait:
                say(f"{label} {state.percentage:.0f}%, about {timedelta(seconds=state.time_remaining)} left")
                logged = time.monotonic()

        yield advance
