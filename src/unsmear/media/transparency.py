"""Keeping colours that no one sees out of a filter. Under alpha 0, editors leave black, white or the old background."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.media.picture import Picture, to_tensor


def visible(picture: Picture) -> Tensor:
    """`Picture.tensor`, as straight colours, with the visible ones continued smoothly over the hidden ones."""
    colours = picture.tensor() if (cover := _premultiplier(picture)) is None else picture.tensor() / cover
    if (hidden := _hidden(picture, cover)) is None:
        return colours
    shown = (~hidden[..., 0]).astype(np.float32)
    return torch.from_numpy(np.stack([_continued(plane * shown, shown) for plane in colours.numpy()]))


def with_visible(picture: Picture, image: Tensor) -> Picture:
    """`Picture.with_tensor`, which leaves the wholly transparent pixels as they were."""
    cover = _premultiplier(picture)
    hidden = _hidden(picture, cover)
    result = picture.with_tensor(image if cover is None else image.cpu() * cover)
    return result if hidden is None else replace(result, pixels=np.where(hidden, picture.pixels, result.pixels))


def _premultiplier(picture: Picture) -> Tensor | None:
    """(1, H, W). None too if something glows brighter than its alpha, as a render's fire does: it is seen on black."""
    if picture.alpha is None or not picture.metadata.premultiplied:
        return None
    alpha, brightest = to_tensor(picture.alpha), picture.tensor().abs().amax(0)
    white = (2 * brightest.max() / alpha.max()).clamp(min=1) if picture.pixels.dtype.kind == "f" else 1
    return alpha.clamp(min=1e-6) if ((brightest <= white * alpha) & (alpha <= 1)).all() else None


def _hidden(picture: Picture, cover: Tensor | None) -> np.ndarray | None:
    """(H, W, 1), if a part is."""
    alpha = picture.used_alpha()
    if alpha is None or picture.metadata.spare_channel or (picture.metadata.premultiplied and cover is None):
        return None
    return hidden if (hidden := alpha == 0).any() else None


def _continued(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pull and push (Gortler et al. 1996): where the weights are low, take the mean over a wider area."""
    mean = weighted / np.maximum(weights, 1e-30)
    if weights.all() or weights.size == 1:
        return mean
    wider = cv2.pyrUp(_continued(cv2.pyrDown(weighted), cv2.pyrDown(weights)), dstsize=weights.shape[::-1])
    trust = np.minimum(4 * weights, 1)
    return mean * trust + wider * (1 - trust)
