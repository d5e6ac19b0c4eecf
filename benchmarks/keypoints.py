"""How closely `RandomTurbulence` keeps a keypoint on the light of the point that it marks.

python benchmarks/keypoints.py
"""

import torch
from torchvision.tv_tensors import KeyPoints

from unsmear.augment import RandomTurbulence
from unsmear.physics.light import to_linear

CELL, CELLS, PICTURES = 96, 2, 60
CENTRES = torch.arange(CELLS) * CELL + CELL // 2
POINTS = torch.cartesian_prod(CENTRES, CENTRES)  # (x, y)


def centroids(picture):
    cells = to_linear(picture).reshape(CELLS, CELL, CELLS, CELL).permute(2, 0, 1, 3).flatten(0, 1)
    offsets = torch.arange(float(CELL)) - CELL // 2
    return POINTS + torch.stack([cells.sum(1) @ offsets, cells.sum(2) @ offsets], 1) / cells.sum((1, 2))[:, None]


def measure(augment, pictures=PICTURES):
    """For each point, how far its light moved, and how far that light is from its keypoint."""
    dots = torch.zeros(1, CELLS * CELL, CELLS * CELL)
    dots[0, POINTS[:, 1], POINTS[:, 0]] = 1
    moved, missed = [], []
    for _ in range(pictures):
        picture, keypoints = augment(dots, KeyPoints(POINTS.float(), canvas_size=dots.shape[1:]))
        moved.append((centroids(picture) - POINTS).norm(dim=1))
        missed.append((centroids(picture) - keypoints).norm(dim=1))
    return torch.cat(moved), torch.cat(missed)


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"{PICTURES * len(POINTS)} points: D/r₀; point moved, RMS; keypoint to the light's centroid, RMS and worst")
    for strength in (1, 2, 3, 5):
        moved, missed = measure(RandomTurbulence((strength, strength), sampling=2))
        print(f"{strength} {moved.square().mean() ** 0.5:.1f} {missed.square().mean() ** 0.5:.2f} {missed.max():.2f}")
