"""Benchmark protocols: which metrics a set of restored pictures gets, and after what alignment."""

import math
from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from unsmear.errors import UnsmearError, UsageError
from unsmear.evaluation import fid, lpips
from unsmear.evaluation.alignment import align
from unsmear.evaluation.fidelity import SSIM_WINDOW, channel_ssim, psnr, volume_and_channel_ssim

Scores = dict[str, float]

PROTOCOLS = {
    "gopro": "8-bit RGB, no alignment; SSIM is MATLAB's, on the colour volume",
    "realblur": "8-bit RGB, aligned by gain and homography; SSIM per channel",
    "perceptual": "8-bit RGB, no alignment; SSIM per channel, LPIPS on VGG-16, FID on Inception-v3",
}


class Scorer:
    """Scores versions of pictures, such as the input and its restoration, against the truth, and keeps the totals."""

    def __init__(self, protocol: str, device: torch.device | str = "cpu") -> None:
        if protocol not in PROTOCOLS:
            raise UsageError(f"protocol must be one of {', '.join(PROTOCOLS)}, got {protocol!r}")
        self.protocol = protocol
        self._scores: dict[str, list[Scores]] = defaultdict(list)
        if protocol == "perceptual":
            self._lpips = lpips.LPIPS().to(device)
            self._inception = fid.InceptionFeatures().to(device)
            self._moments: dict[str, fid.Moments] = defaultdict(fid.Moments)
            self._true_moments = fid.Moments()

    def add(self, sharp: Tensor, **versions: Tensor) -> dict[str, Scores]:
        """Score grey or RGB pictures (C, H, W) in [0, 1], of one size. If any version fails, none is counted."""
        smallest = lpips.SMALLEST_SIDE if self.protocol == "perceptual" else SSIM_WINDOW
        if min(sharp.shape[1:]) < smallest:
            raise UnsmearError(f"too small to score: the {self.protocol} protocol needs {smallest} px a side")
        sharp = _as_8_bit_rgb(sharp)
        versions = {name: _as_8_bit_rgb(image) for name, image in versions.items()}
        scores = {name: self._score(image, sharp) for name, image in versions.items()}
        if self.protocol == "perceptual":
            features = [self._inception(image[None]) for image in (sharp, *versions.values())]
            moments = [self._true_moments, *(self._moments[name] for name in versions)]
            for moment, feature in zip(moments, features, strict=True):
                moment.add(feature)
        for name, score in scores.items():
            self._scores[name].append(score)
        return scores

    def summary(self, version: str) -> Scores:
        """The mean of each per-picture score, and FID where the protocol has it and there are two pictures or more."""
        rows = self._scores[version]
        means = {metric: fmean(row[metric] for row in rows) for metric in rows[0]} if rows else {}
        if unspoilt := self._unspoilt():
            means["psnr"] = fmean(row["psnr"] for index, row in enumerate(rows) if index not in unspoilt)
        if self.protocol == "perceptual" and len(rows) > 1:
            means["fid"] = fid.frechet_distance(self._true_moments, self._moments[version])
        return means

    def _unspoilt(self) -> set[int]:
        """The pictures whose input equals the truth, unless all do. One would make the mean PSNR infinite."""
        equal = self._exact("input")
        return equal if len(equal) < len(self._scores["input"]) else set()

    def caveats(self) -> list[str]:
        """What a reader of the summary must know."""
        notes, unspoilt = self._fid_caveats(), self._unspoilt()
        if unspoilt:
            notes.append(f"Pairs whose input equals the sharp picture, left out of both mean PSNRs: {len(unspoilt)}.")
        if equal := set().union(*map(self._exact, self._scores)) - unspoilt:
            notes.append(
                f"Pairs with a picture equal to the sharp one, which makes the mean PSNR infinite: {len(equal)}."
            )
        return notes

    def _exact(self, version: str) -> set[int]:
        return {index for index, row in enumerate(self._scores[version]) if row["psnr"] == math.inf}

    def _fid_caveats(self) -> list[str]:
        if self.protocol != "perceptual":
            return []
        count = self._true_moments.count
        if count < 2:
            return ["FID needs at least two pictures."]
        notes = ["FID uses torchvision's Inception-v3 weights: it is not the published FID."]
        if count <= fid.FEATURES:
            notes.append(f"FID on {count} pictures is strongly biased upwards: compare it only on the same pictures.")
        return notes

    def _score(self, image: Tensor, sharp: Tensor) -> Scores:
        if self.protocol == "realblur":
            image, mask = align(image, sharp)
            return {"psnr": psnr(image, sharp, mask), "ssim": channel_ssim(image * mask, sharp * mask, mask)}
        if self.protocol == "gopro":
            volume, per_channel = volume_and_channel_ssim(image, sharp)
            return {"psnr": psnr(image, sharp), "ssim": volume, "ssim_per_channel": per_channel}
        distance = self._lpips.tiled(image[None], sharp[None]).item()
        return {"psnr": psnr(image, sharp), "ssim": channel_ssim(image, sharp), "lpips": distance}


def _as_8_bit_rgb(image: Tensor) -> Tensor:
    if not torch.stack([image.amin(), image.amax()]).isfinite().all():
        raise UnsmearError("has pixels that are not finite")
    return image.detach().cpu().float().clamp(0, 1).mul_(255).round_().div_(255).expand(3, -1, -1)
