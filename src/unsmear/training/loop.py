"""The one loop: budgets, checkpoints, validation and curves."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from unsmear.errors import UnsmearError, is_out_of_memory
from unsmear.models.tiler import Progress
from unsmear.models.weights import save
from unsmear.training.batches import batches
from unsmear.training.checkpoint import Settings, save_checkpoint
from unsmear.training.cutting import Share
from unsmear.training.sources import Sources
from unsmear.training.trainer import Trainer
from unsmear.training.validation import Validation

MODEL = "model.safetensors"
_GPU_STEPS_UNWATCHED, _SECONDS_UNWATCHED = 100, 1  # at most: reading a loss makes the CPU wait for the GPU
_VALIDATION_SHARE = 0.05  # of the time, at most


@dataclass
class Loop:
    trainer: Trainer
    settings: Settings
    training: Sources
    held_out: Sources
    run: Path
    save_seconds: float
    progress: Progress
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.last_step = self.settings.steps or self.trainer.recipe.steps
        self.scores: dict[str, float] = {}
        self.validated_at = self.validation_seconds = 0.0
        if self.trainer.accelerator.is_main_process:
            self.validation = Validation(self.trainer, self.held_out)
            # Curves past the checkpoint belong to steps that were lost.
            self.curves = SummaryWriter(self.run / "tensorboard", purge_step=self.trainer.step + 1)

    def __call__(self) -> None:
        try:
            self._train()
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error)):
                raise
            raise UnsmearError(
                f"{self.trainer.accelerator.device} ran out of memory: start again with a smaller --batch or --crop"
            ) from error
        finally:
            if self.trainer.accelerator.is_main_process:
                self.curves.close()

    def _train(self) -> None:
        trainer, accelerator = self.trainer, self.trainer.accelerator
        share = Share(accelerator.process_index, accelerator.num_processes)
        stream = batches(trainer.recipe, self.training, trainer.seed, accelerator.device, trainer.step, share)
        unwatched, most = 1, 1 if accelerator.device.type == "cpu" else _GPU_STEPS_UNWATCHED
        self.progress(done := self._done())
        if done == 1:
            self.say(f"the budget was spent at step {trainer.step}: a larger --steps or --minutes continues the run")
            self._publish()  # a run that was killed during its last validation has not yet written its model
        elif trainer.step == 0:
            self._save()
        saved_step, saved_at, began = trainer.step, trainer.seconds, time.monotonic() - trainer.seconds
        compiling = trainer.is_compiled
        while done < 1:
            steps = unwatched if self.settings.minutes else min(unwatched, self.last_step - trainer.step)
            losses = [trainer.learn(next(stream), self._elapsed()) for _ in range(steps)]
            before = trainer.seconds
            if compiling:  # counted, it would use up the warm-up, or all of a short budget
                began, compiling = time.monotonic() - before, False
            means = self._agree(losses, time.monotonic() - began)
            unwatched = min(most, 2 * steps, 1 + int(steps * _SECONDS_UNWATCHED / max(trainer.seconds - before, 1e-3)))
            self.progress(self._done() - done)
            done = self._done()
            due = done == 1 or trainer.seconds - saved_at >= self.save_seconds
            if not means["loss"].isfinite() or (due and not trainer.is_finite()):
                raise UnsmearError(
                    f"the loss became NaN or infinite by step {trainer.step}. The checkpoint of step {saved_step} "
                    f"is kept: start a new run --from {self.run} with a lower --rate"
                )
            if accelerator.is_main_process:
                for name, mean in means.items():
                    self.curves.add_scalar(f"train/{name}", mean, trainer.step)
            if due:
                self._save()
                saved_step, saved_at = trainer.step, trainer.seconds

    def _agree(self, losses: list[dict[str, Tensor]], seconds: float) -> dict[str, Tensor]:
        """Average losses and clocks over the processes, so that all of them save and stop at the same step."""
        means = [torch.stack([step[name] for step in losses]).mean() for name in losses[0]]
        figures = torch.stack([*means, means[0].new_tensor(seconds)])
        *means, clock = self.trainer.accelerator.reduce(figures, "mean").cpu()
        self.trainer.seconds = clock.item()
        return dict(zip(losses[0], means, strict=True))

    def _done(self) -> float:
        """The share of the budget that is spent."""
        minutes = self.settings.minutes
        return min(1, self.trainer.seconds / 60 / minutes if minutes else self.trainer.step / self.last_step)

    def _elapsed(self) -> float:
        """The share of the schedule that is behind. A budget in steps does not change it, so a run can be extended."""
        return self._done() if self.settings.minutes else self.trainer.step / self.trainer.recipe.steps

    def _save(self) -> None:
        if self.trainer.accelerator.is_main_process:
            save_checkpoint(self.run, self.settings, self.trainer.state_dict())
        self._publish()

    def _publish(self) -> None:
        """Write the model, with fresh scores if there is time for them."""
        trainer = self.trainer
        if not trainer.accelerator.is_main_process:
            return
        affordable = self.validation_seconds <= _VALIDATION_SHARE * (trainer.seconds - self.validated_at)
        if affordable or self._done() == 1:
            began = time.monotonic()
            self._validate()
            self.validated_at, self.validation_seconds = trainer.seconds, time.monotonic() - began
        trainer.average.card = self._card()
        save(trainer.average, self.run / MODEL)

    def _validate(self) -> None:
        step = self.trainer.step
        scores, sheet = self.validation()
        self.scores = scores | {"step": step}
        for name, score in scores.items():
            self.curves.add_scalar(f"validation/{name}", score, step)
        self.curves.add_image("validation/input, result, target", sheet, step)
        self.curves.flush()
        shown = (
            f"{name} {score:.4g}" + (f" (input {scores[name + '_input']:.4g})" if name + "_input" in scores else "")
            for name, score in scores.items()
            if not name.endswith("_input")
        )
        self.say(f"step {step}: validation {', '.join(shown)}")

    def _card(self) -> dict[str, Any]:
        """No file names or paths: weights are made to be shared."""
        trainer, recipe, device = self.trainer, self.trainer.recipe, self.trainer.accelerator.device
        processor = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} {device.type}"
        )
        return {
            "kind": recipe.kind,
            "recipe": recipe.name,
            "data": str(self.training),
            "steps": trainer.step,
            "batch": recipe.batch,
            "crop": recipe.crop,
            "rate": recipe.rate,
            "minutes": round(trainer.seconds / 60, 1),
            "hardware": f"{trainer.accelerator.num_processes} × {processor}",
            "validation": self.scores,
            "started_from": trainer.origin,
        }
