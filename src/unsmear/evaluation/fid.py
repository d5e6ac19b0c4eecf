"""Fréchet Inception distance (Heusel et al. 2017), on torchvision's Inception-v3 weights.

Published FID uses TensorFlow's weights, so these figures compare with each other and not with papers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.errors import needs_extra
from unsmear.evaluation.pretrained import fetch_weights

FEATURES = 2048


class InceptionFeatures(nn.Module):
    """Maps RGB pictures (B, 3, H, W) in [0, 1], on any device, to (B, 2048). They are squeezed whole to 299×299."""

    def __init__(self) -> None:
        super().__init__()
        with needs_extra("train"):
            import timm

        source = {"file": fetch_weights("timm/inception_v3.tv_in1k")}
        self.net = timm.create_model("inception_v3.tv_in1k", True, pretrained_cfg_overlay=source, num_classes=0)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        resized = F.interpolate(images, (299, 299), mode="bicubic", antialias=True).clamp(0, 1)
        return self.net(2 * resized.to(next(self.parameters())) - 1)


class Moments:
    """The mean and covariance of a stream of feature vectors, in constant memory."""

    def __init__(self, features: int = FEATURES) -> None:
        self.count = 0
        self.mean = torch.zeros(features, dtype=torch.float64)
        self._scatter = torch.zeros(features, features, dtype=torch.float64)

    def add(self, batch: Tensor) -> None:
        """Take in (B, features)."""
        batch = batch.detach().cpu().double()
        self.count += len(batch)
        from_old_mean = batch - self.mean
        self.mean += from_old_mean.sum(0) / self.count
        self._scatter.addmm_(from_old_mean.T, batch - self.mean)  # Welford's update

    @property
    def covariance(self) -> Tensor:
        if self.count < 2:
            raise ValueError(f"a covariance needs at least 2 samples, got {self.count}")
        return self._scatter / (self.count - 1)


def frechet_distance(a: Moments, b: Moments) -> float:
    """‖μ_a − μ_b‖² + tr(Σ_a + Σ_b − 2·(Σ_a·Σ_b)^½): Heusel et al., Eq. 6."""
    # With Σ_a = R·Rᵀ, the symmetric Rᵀ·Σ_b·R has the eigenvalues of Σ_a·Σ_b. n samples span n − 1 directions at most.
    variances, directions = torch.linalg.eigh(a.covariance)
    root = (directions * variances.clamp(min=0).sqrt())[:, 1 - a.count :]
    shared = torch.linalg.eigvalsh(root.T @ b.covariance @ root).clamp(min=0).sqrt().sum()
    distance = (a.mean - b.mean).square().sum() + a.covariance.trace() + b.covariance.trace() - 2 * shared
    return max(float(distance), 0.0)
