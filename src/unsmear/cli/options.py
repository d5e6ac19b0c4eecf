"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Option

Kind = Annotated[Literal["motion", "turbulence"], Option(help="What smeared the picture.")]
Model = Annotated[
    str | None, Option(metavar="NAME|FILE", help="Another model: a name from `unsmear models`, or a weights file.")
]
Scale = Annotated[
    float, Option(metavar="FACTOR", help="Work at this multiple of the size. Try 0.5 or 0.25 for wide blur.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Sampling steps, for a diffusion model.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where to compute.")]
Format = Annotated[Literal["png", "jpg", "tif"] | None, Option(help="Convert. By default each file keeps its format.")]
Quality = Annotated[
    int | None, Option(metavar="1..100", help="For JPEG and WebP. By default, no lower than the input's.")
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
