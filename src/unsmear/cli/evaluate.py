"""`unsmear evaluate`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import printable, progress_bar, result, say

if TYPE_CHECKING:
    from unsmear.jobs.evaluate import Evaluation

_ROWS = {  # label, decimals
    "psnr": ("PSNR, dB ↑", 2),
    "ssim": ("SSIM ↑", 4),
    "ssim_per_channel": ("SSIM per channel ↑", 4),
    "lpips": ("LPIPS ↓", 4),
    "fid": ("FID ↓", 2),
}


def evaluate(
    context: Context,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A folder with blur/ and sharp/, or a public data set.")],
    restored: Annotated[
        Path | None, Option(metavar="DIR", help="Score these finished pictures instead of running a model.")
    ] = None,
    protocol: Annotated[
        Literal["gopro", "realblur", "perceptual"] | None,
        Option(help="How to score. By default realblur for that data set, else gopro. perceptual adds LPIPS and FID."),
    ] = None,
    kind: options.Kind = "auto",
    model: options.Model = None,
    scale: options.Scale = "auto",
    steps: options.Steps = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Score restoration on blurred and sharp pairs, beside the input's own score."""
    given = {
        name: context.params[name]
        for name in ("kind", "model", "scale", "steps", "seed")
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
    with progress_bar("Scoring", quiet) as progress:
        evaluation = unsmear.evaluate(
            pairs,
            restored=restored,
            protocol=protocol,
            device=device,
            progress=progress,
            on_failure=lambda failure: say(f"error: {failure.path}: {failure.error}", "red"),
            **given,
        )
    for line in [_as_json(evaluation)] if as_json else _as_table(evaluation):
        result(line)
    if evaluation.failures:
        raise Exit(1)


def _as_json(evaluation: "Evaluation") -> str:
    # JSON has no infinity, so the PSNR of equal pictures becomes null.
    return json.dumps(json.loads(json.dumps(asdict(evaluation), default=str), parse_constant=lambda _: None))


def _as_table(evaluation: "Evaluation") -> list[str]:
    settings = ", ".join(f"{name} {value}" for name, value in evaluation.settings.items() if value is not None)
    failed = f" ({len(evaluation.failures)} failed, not counted)" if evaluation.failures else ""
    lines = [
        f"Protocol  {evaluation.protocol}: {evaluation.method}",
        f"Settings  {settings}",
        f"Pairs     {evaluation.count}{failed}",
    ]
    if evaluation.count:
        lines += ["", f"{'':20}{'input':>10}{'restored':>10}"]
    for metric, before in evaluation.input.items():
        label, decimals = _ROWS[metric]
        lines.append(f"{label:20}{before:10.{decimals}f}{evaluation.restored[metric]:10.{decimals}f}")
    if evaluation.notes:
        lines += ["", *evaluation.notes]
    return [printable(line) for line in lines]
