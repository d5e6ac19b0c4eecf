"""A run's settings, and the one file from which it resumes."""

import math
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.media.drafts import atomic
from unsmear.training.recipe import Recipe
from unsmear.training.recipes import RECIPES

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.pt"
_OVERRIDES = ("batch", "crop", "rate", "width", "pair_share")  # of the recipe's own values


@dataclass(frozen=True)
class Settings:
    """What was asked of a run. None leaves the choice to the recipe."""

    recipe: str
    steps: int | None = None
    minutes: float | None = None
    anneal: bool | None = None
    start: str | None = None
    batch: int | None = None
    crop: int | None = None
    rate: float | None = None
    width: float | None = None
    seed: int | None = None
    pair_share: float | None = None

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise UsageError(f"recipe must be one of {', '.join(RECIPES)}, not {self.recipe!r}")
        if self.steps is not None and self.minutes is not None:
            raise UsageError("give steps or minutes, not both")
        for name in ("steps", "minutes"):
            if (budget := getattr(self, name)) is not None and not 0 < budget < math.inf:
                raise UsageError(f"{name} must be above 0, not {budget}")
        if self.pair_share is not None and not (RECIPES[self.recipe].pair_share and 0 < self.pair_share < 1):
            raise UsageError(
                f"pair_share must be above 0 and below 1, in a recipe that takes pairs, not {self.pair_share}"
            )
        if self.start and self.width is not None:
            raise UsageError("width applies to a new network, not to one that starts from weights")

    def applied(self) -> Recipe:
        """The recipe with these settings in place of its own."""
        recipe = RECIPES[self.recipe]
        start = self.start or (recipe.start if self.width is None else None)
        recipe = replace(recipe, start=start, rate=(start and recipe.fine_tuning_rate) or recipe.rate)
        if self.batch or self.crop:
            recipe = replace(recipe, phases=())
        given = {name: getattr(self, name) for name in _OVERRIDES}
        given["steps"] = self.steps if self.anneal else None
        return replace(recipe, **{name: value for name, value in given.items() if value is not None})

    def resumed_with(self, asked: "Settings") -> "Settings":
        """Only the budget may change: anything else would make another run under the same name."""
        used = asdict(self) | {name: getattr(self.applied(), name) for name in _OVERRIDES} | {"seed": self.seed or 0}
        # A schedule that was fitted to minutes stays fitted: the recipe's own would throw the rate back up.
        used["anneal"] = anneal = self.anneal or bool(self.minutes) or None
        changes = {name: value for name, value in asdict(asked).items() if value not in (None, used[name])}
        for name in changes.keys() - {"steps", "minutes"}:
            raise UsageError(f"{name} cannot change on resuming: start a new run --from this one")
        return replace(self, steps=asked.steps, minutes=asked.minutes, anneal=anneal) if changes else self


def save_checkpoint(run: Path, settings: Settings, state: dict[str, Any]) -> None:
    with atomic(run / CHECKPOINT) as draft, draft.open("wb") as file:
        try:
            torch.save({"unsmear_format": FORMAT_VERSION, "settings": asdict(settings), **state}, file)
        except RuntimeError as error:  # after a failed write, closing the archive fails too, and hides why
            raise error.__context__ or error from None


def load_checkpoint(run: Path) -> tuple[Settings, dict[str, Any]]:
    path = run / CHECKPOINT
    if not path.is_file():
        raise UsageError(f"{run} has no checkpoint to resume: leave out --resume to start")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not read them
                raise ValueError("it does not match its checksums")
        state = torch.load(path, map_location="cpu", weights_only=True)
        version, settings = state["unsmear_format"], state["settings"]
    except Exception as error:  # damage surfaces from zip, pickle and torch alike
        raise UnsmearError(f"{path}: not a readable checkpoint: {cause(error)[:200]}") from error
    if version > FORMAT_VERSION:
        raise UnsmearError(f"{path}: checkpoint format {version} needs a newer unsmear")
    return Settings(**settings), state
