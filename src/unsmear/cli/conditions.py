"""`unsmear conditions`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, result, show_outcome, warn_ignored
from unsmear.errors import UsageError


def conditions(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="Fast video, folders of its frames, or a folder of pairs.", readable=False)
    ],
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="Where to write.")] = None,
    random: Annotated[bool, Option("--random", help="INPUT holds sharp pictures: draw a field for each.")] = False,
    frames: Annotated[
        int | None, Option(metavar="N", help="Frames in one exposure; odd. By default a GoPro clip's own, or 7.")
    ] = None,
    like: Annotated[
        Path | None, Option(metavar="PAIRS", help="Take the exposures and names of this data set, such as GOPRO_Large.")
    ] = None,
    flow: Annotated[str, Option(metavar="dis|raft|FILE", help="The optical flow. raft downloads its weights.")] = "dis",
    refine: Annotated[bool, Option(help="Fit the summed flow to the blur. The paper does not.")] = True,
    linear: Annotated[bool, Option("--linear", help="Average light, as a camera does, not values, as GoPro.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE.svg", help="Chart the set. Without -o, INPUT is a folder of conditions.")
    ] = None,
    edit: options.Edit = "",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Make motion fields, for training and driving a reblurrer."""
    from unsmear.jobs.condition_plot import check_plot_path

    if not output and not plot:
        raise UsageError("say where to write with -o DIR, or chart a folder of conditions with --plot")
    if edit and output:
        raise UsageError("edit applies to a chart of existing conditions here; `unsmear pairs --edit` makes pairs")
    if plot:
        check_plot_path(plot, overwrite)
    outcomes = []
    if output:
        with progress_bar("Measuring", quiet) as progress:
            outcomes = unsmear.make_conditions(
                source,
                output,
                random=random,
                frames=frames,
                like=like,
                flow=flow,
                refine=refine,
                linear=linear,
                seed=seed,
                device=device,
                overwrite=overwrite,
                progress=progress,
                on_outcome=show_outcome,
            )
    else:
        video = {"frames": frames, "like": like, "flow": flow != "dis", "no_refine": not refine, "linear": linear}
        warn_ignored("without -o", random=random, **video)
    if plot:
        result(unsmear.plot_conditions(output or source, plot, edit=edit, seed=seed, overwrite=overwrite))
    if any(outcome.error for outcome in outcomes):
        raise Exit(1)
