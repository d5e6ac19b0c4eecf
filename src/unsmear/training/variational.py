"""AT-VarDiff's objective, and its practical form. Names follow the paper: y is degraded, c its latent, φ its cause."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from unsmear.diffusion.bridge import bridge_state
from unsmear.diffusion.schedule import add_noise
from unsmear.errors import UsageError
from unsmear.models.at_vardiff import BETAS, TIME_STEPS, ATVarDiff
from unsmear.models.model import FastRestorer, Model
from unsmear.models.vardiff import LATENT_CHANNELS, VarDiff
from unsmear.nets.ddpm_unet import DDPM_WIDTHS
from unsmear.nets.unet import WIDTHS
from unsmear.nets.variational import Decoder, Discriminator
from unsmear.training.fidelity import Fidelity, FidelityObjective
from unsmear.training.objective import Batch, Objective, continued, scaled


class LatentLosses(nn.Module):
    """The decoder and discriminator, which exist only to train the latent, and the three losses that shape it."""

    def __init__(self, width: int, latent_channels: int, kl_weight: float = 1) -> None:
        super().__init__()
        self.decoder = Decoder(width, latent_channels)
        self.discriminator = Discriminator([width * factor for factor in (1, 2, 4, 8, 8)])
        self.kl_weight = kl_weight

    def forward(self, model: ATVarDiff | VarDiff, y: Tensor, phi: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Draw c for y in [−1, 1]. "loss" is 0.1·L_vae + 0.1·L_adv + 0.5·L_degrad, plus the discriminator's own."""
        mean, log_variance = (part.float() for part in model.encoder(y))
        c = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        rebuilt = self.decoder(c).float()
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        vae = self.kl_weight * kl + F.mse_loss(rebuilt, y)  # L_vae = KL(q(c|y) ‖ N(0, I)) + ‖y − ŷ‖²

        known = phi.isfinite()
        miss = (model.parameter_head(c).float() - phi.nan_to_num()) * known
        degrad = miss.square().sum() / known.sum().clamp(min=1)  # L_degrad = ‖φ − P(c)‖²

        # Each side sees the other as constant, so one backward pass gives both their own gradients.
        constant = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        adv = F.softplus(-functional_call(self.discriminator, constant, rebuilt).float()).mean()  # −log D(ŷ)
        real, fake = self.discriminator(torch.cat([y, rebuilt.detach()])).float().chunk(2)
        critic = F.softplus(-real).mean() + F.softplus(fake).mean()  # −log D(y) − log(1 − D(ŷ))

        terms = {"kl": kl, "vae": vae, "adv": adv, "degrad": degrad, "discriminator": critic}
        return c, terms | {"loss": 0.1 * vae + 0.1 * adv + 0.5 * degrad + critic}


class ATVarDiffObjective(Objective):
    """L = L_diff + 0.1·L_vae + 0.1·L_adv + 0.5·L_degrad. Without the latent, L_diff alone: Simple-DDPM."""

    multiple = 8
    replayable = True
    validation_steps = 20
    model: ATVarDiff
    betas: Tensor

    def __init__(self, start: Model | None, width: float, latent: bool) -> None:
        super().__init__()
        widths = [scaled(each, width) for each in DDPM_WIDTHS]
        self.model = continued(start, ATVarDiff) if start else ATVarDiff(widths, 4 if latent else 0, widths[0])
        channels = self.model.config["latent_channels"]
        if bool(channels) != latent:
            raise UsageError("at-vardiff and simple-ddpm cannot start from each other's weights")
        self.latent_losses = LatentLosses(self.model.config["latent_width"], channels) if latent else None
        self.register_buffer("betas", BETAS.float(), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        y, clean = 2 * batch.degraded - 1, 2 * batch.target - 1
        t, noise = torch.randint(TIME_STEPS, (len(y),), device=y.device), torch.randn_like(clean)
        condition, terms = y, {}
        if self.latent_losses is not None:
            c, terms = self.latent_losses(self.model, y, batch.labels)
            condition = self.model.condition(y, c)
        predicted = self.model.net(torch.cat([add_noise(clean, noise, t, self.betas), condition], 1), t)
        diff = F.mse_loss(predicted.float(), noise)  # L_diff = ‖ε − ε̂‖²
        return terms | {"diff": diff, "loss": diff + terms.get("loss", 0)}


class VarDiffObjective(FidelityObjective):
    """The same latent losses, with L_diff replaced by the fidelity of x̂₀ at a random point of the bridge."""

    model: VarDiff

    def __init__(self, start: Model | None, width: float, fidelity: Fidelity) -> None:
        super().__init__(fidelity)
        if isinstance(start, FastRestorer):
            self.model = VarDiff(**start.config)
            self.model.net = start.net
        else:
            self.model = continued(start, VarDiff) if start else VarDiff([scaled(each, width) for each in WIDTHS])
        # At the paper's weight the KL term costs more than any detail of y is worth, and c collapses to noise.
        self.latent_losses = LatentLosses(self.model.config["latent_width"], LATENT_CHANNELS, kl_weight=0.01)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        y = batch.degraded
        c, latent = self.latent_losses(self.model, 2 * y - 1, batch.labels)
        # Three draws in four are the first step, which every sample takes; the rest cover the later ones, t ≥ 1/4.
        t = (0.25 + 3 * torch.rand(len(y), device=y.device)).clamp(max=1)
        x = bridge_state(batch.target, y, torch.randn_like(y), t, self.model.config["sigma"])

        def predict(pictures: Tensor) -> Tensor:
            """The flat colour, which comes last, takes the first step."""
            flat_c = self.model.encoder(2 * pictures[-1:] - 1)[0].float()
            flat = (flat_c, pictures[-1:], torch.ones_like(t[:1]))
            return self.model.predict_clean(pictures, *map(torch.cat, zip((c, x, t), flat, strict=True)))

        fidelity = self.compare(predict, batch)
        return latent | fidelity | {"loss": fidelity["loss"] + latent["loss"]}
