"""`unsmear export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import result


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A name from `unsmear models`, a weights file or a run.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="Where to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write a restorer as one ONNX file, which takes pictures of any size."""
    result(unsmear.export(model, output, overwrite=overwrite))
