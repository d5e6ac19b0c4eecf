"""Options that several commands share."""

from typing import Annotated, Any, Literal

from typer import BadParameter, Option


def _auto_or_factor(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise BadParameter(f"must be auto or a number, not {text!r}") from None


Kind = Annotated[
    Literal["auto", "motion", "turbulence", "focus"],
    Option(help="What smeared the picture. auto finds out, and leaves a sharp picture unchanged."),
]
Model = Annotated[
    str | None, Option(metavar="NAME|FILE", help="Another model: a name from `unsmear models`, or a weights file.")
]
Scale = Annotated[
    Any,
    Option(
        metavar="auto|FACTOR",
        parser=_auto_or_factor,
        help="Work at this multiple of the size: smaller reaches wider blur. auto measures the blur.",
    ),
]
Strength = Annotated[float, Option(metavar="0..1", help="How much of the correction to apply.")]
Steps = Annotated[int | None, Option(metavar="N", help="Sampling steps, for a diffusion model.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where to compute.")]
Format = Annotated[Literal["png", "jpg", "tif"] | None, Option(help="Convert. By default each file keeps its format.")]
Quality = Annotated[
    int | None, Option(metavar="1..100", help="For JPEG and WebP. By default, no lower than the input's.")
]
Reblurrer = Annotated[
    str | None, Option(metavar="NAME|FILE", help="Blur with a learned model, such as reblur, and not by physics alone.")
]
Edit = Annotated[
    str,
    Option(
        "--edit",
        metavar="EDIT,...",
        help="Change each condition: direction[=DEG], rotate[=DEG], flip[=x|y|xy], scale=FACTOR, camera[=PX[:DEG]], "
        "or ID-Blau's orient, m10 to m80 and paper.",
        show_default=False,
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only results, warnings and errors.")]
Json = Annotated[bool, Option("--json", help="Print JSON for scripts.")]
