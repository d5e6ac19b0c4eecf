"""`unsmear train`"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, result, say

_RECIPES = (
    "motion, turbulence, lettering, codec, vardiff, at-vardiff, simple-ddpm, estimator or judge. From pairs with "
    "conditions: reblur, id-blau or id-blau-regression. From pairs: mimo-unet, mimo-unet-plus, stripformer, restormer "
    "or fftformer, with stages such as NAME:pretrain."
)


def train(
    recipe: Annotated[str, Argument(metavar="RECIPE", help=_RECIPES)],
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Folders of sharp pictures, of pairs, or of both.")],
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    steps: Annotated[int | None, Option(metavar="N", help="Stop at this step of the recipe's schedule.")] = None,
    anneal: Annotated[bool, Option("--anneal", help="Fit the whole schedule into --steps.")] = False,
    minutes: Annotated[float | None, Option(metavar="M", help="Fit the whole schedule into this time.")] = None,
    start: Annotated[str | None, Option("--from", metavar="NAME|FILE", help="Fine-tune these weights.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue RUN from its checkpoint.")] = False,
    batch: Annotated[int | None, Option(metavar="N", help="Crops a step, over all processes.")] = None,
    crop: Annotated[int | None, Option(metavar="PX", help="The side of a crop.")] = None,
    rate: Annotated[float | None, Option(metavar="RATE", help="The peak learning rate.")] = None,
    width: Annotated[float | None, Option(metavar="FACTOR", help="Start afresh, narrower or wider.")] = None,
    pair_share: Annotated[float | None, Option(metavar="SHARE", help="Of a batch, beside sharp pictures.")] = None,
    save_seconds: Annotated[float, Option(metavar="S", min=0, help="Time between checkpoints.")] = 120,
    seed: Annotated[int | None, Option(metavar="N", help="Decides the first weights and every batch.")] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model. The run leaves RUN/model.safetensors."""
    speaks = os.environ.get("RANK", "0") == "0"  # under torchrun, one process speaks for all
    try:
        with progress_bar("Training", quiet or not speaks) as progress, _disk_errors_told_once():
            model = unsmear.train(
                recipe,
                data,
                output,
                steps=steps,
                minutes=minutes,
                anneal=anneal,
                start=start,
                batch=batch,
                crop=crop,
                rate=rate,
                width=width,
                pair_share=pair_share,
                seed=seed,
                resume=resume,
                overwrite=overwrite,
                save_seconds=save_seconds,
                device=device,
                progress=progress,
                say=partial(_tell, quiet),
            )
    except KeyboardInterrupt:
        say("Stopped. Add --resume to continue from the last checkpoint.")
        raise Exit(130) from None
    if speaks:
        result(model)


def _tell(quiet: bool, line: str) -> None:
    if line.startswith("warning:"):
        say(line, "yellow")
    elif not quiet:
        say(line)


@contextmanager
def _disk_errors_told_once() -> Iterator[None]:
    """TensorBoard's writer would print a traceback from its thread, and then raise the same error in ours."""
    usual = threading.excepthook
    threading.excepthook = lambda failure: None if issubclass(failure.exc_type, OSError) else usual(failure)
    try:
        yield
    finally:
        threading.excepthook = usual
