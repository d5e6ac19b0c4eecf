"""`unsmear pairs`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, say, show_outcome


def pairs(
    sharp: Annotated[Path, Argument(metavar="SHARP", help="A folder of sharp pictures.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Gets blur/, sharp/ and manifest.jsonl.")],
    kind: Annotated[Literal["motion", "turbulence"], Option(help="What to simulate.")] = "motion",
    preset: Annotated[
        Literal["wide", "plain", "paper"],
        Option(help="wide varies scene, blur and camera. plain is motion alone; paper is AT-VarDiff's turbulence."),
    ] = "wide",
    variants: Annotated[int, Option(metavar="N", help="Pairs to make of each picture.")] = 1,
    conditions: Annotated[
        Path | None, Option(metavar="DIR", help="Blur along these motion fields, from `unsmear conditions`.")
    ] = None,
    edit: options.Edit = "",
    model: options.Reblurrer = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Delete an earlier run's pairs and start afresh.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Make a training set from sharp pictures. Run it again to resume."""
    with progress_bar("Making pairs", quiet) as progress:
        done = unsmear.make_pairs(
            sharp,
            output,
            kind,
            preset=preset,
            variants=variants,
            conditions=conditions,
            edit=edit,
            model=model,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
            on_outcome=show_outcome,
        )
    if done.held_out:
        say(f"warning: {done.held_out} pictures in test and validation folders were left out", "yellow")
    if done.borrowed:
        say(f"warning: {done.borrowed} pictures have no condition of their own name and size, and borrow one", "yellow")
    if done.repeated:
        say(f"warning: {done.repeated} pictures have identical variants: add a random --edit, such as rotate", "yellow")
    if not quiet:
        say(f"Pairs made: {done.made}. Kept from before: {done.kept}.")
    if done.failures:
        raise Exit(1)
