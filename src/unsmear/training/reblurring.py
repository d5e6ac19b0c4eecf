"""The reblurrers' objectives. Their batches run from the sharp picture, as `degraded`, to the blur, as `target`."""

import torch
from torch import Tensor

from unsmear.diffusion.schedule import add_noise, alpha_bars
from unsmear.models.model import Model, Run
from unsmear.models.reblurrers import WIDTHS, FastReblurrer, IdBlau, IdBlauRegression, physical_blur
from unsmear.models.tiler import Tiler
from unsmear.physics.fitting import stays_inside
from unsmear.physics.motion_field import MotionField
from unsmear.training.objective import Batch, Objective, charbonnier, continued, scaled, spectral_l1


class _ReblurringObjective(Objective):
    def preview(self, model: Model, batch: Batch) -> Tensor:
        run = Run(Tiler(batch.degraded.device), range(len(batch.degraded)))
        return model.reblur(batch.degraded, MotionField(batch.field), run)  # type: ignore[operator]

    def assess(self, model: Model, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        scores, shown = super().assess(model, batch)
        physics = self.scores(physical_blur(batch.degraded, MotionField(batch.field)), batch.target)
        return scores | {f"{name}_physics": score for name, score in physics.items()}, shown


class IdBlauObjective(_ReblurringObjective):
    model: IdBlau

    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__()
        self.model = continued(start, IdBlau) if start else IdBlau(scaled(64, width))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        blur, betas = batch.target - 0.5, self.model.betas
        t, noise = torch.randint(len(betas), (len(blur),), device=blur.device), torch.randn_like(blur)
        predicted = self.model(add_noise(blur, noise, t, betas), t, batch.degraded, batch.field)
        return {"loss": charbonnier(predicted - noise)}


class RegressionObjective(_ReblurringObjective):
    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__()
        self.model = continued(start, IdBlauRegression) if start else IdBlauRegression(scaled(64, width))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": (self.model(batch.degraded, batch.field) - batch.target).abs().mean()}


class FastReblurObjective(_ReblurringObjective):
    model: FastReblurrer

    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__()
        widths = [scaled(each, width) for each in WIDTHS]
        self.model = continued(start, FastReblurrer) if start else FastReblurrer(widths)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        exposure, inside = _exposure(batch.degraded, batch.field)
        missed, betas = (batch.target - exposure) / self.model.spread, self.model.betas
        # Every sample takes the first step, t = 2, so it gets most of the draws.
        t = 1 + (torch.rand(len(missed), device=missed.device) < 0.85).long()
        noisy = add_noise(missed, torch.randn_like(missed), t, betas)
        alpha_bar = alpha_bars(betas).to(missed)[t].view(-1, 1, 1, 1)
        error = (self.model(noisy, alpha_bar, exposure, batch.degraded, batch.field) - missed) * inside
        terms = {"l1": error.abs().mean(), "spectral": spectral_l1(error)}
        return terms | {"loss": terms["l1"] + terms["spectral"]}


@torch.compiler.disable  # the number of samples along the streaks depends on the data
@torch.no_grad()
def _exposure(sharp: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """The physical blur of crops, and where it is valid: light from outside a crop is unknown."""
    field = MotionField(planes)
    return physical_blur(sharp, field), stays_inside(field.displacement)
