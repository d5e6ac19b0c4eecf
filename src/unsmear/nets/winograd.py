"""3×3 convolutions for CPUs without bfloat16, by Winograd's F(6×6, 3×3) (Lavin and Gray 2016).

A tile of 6×6 results takes 64 products for each pair of channels, not 324: Y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A.
Bᵀ and Aᵀ make short weighted sums of pixels, which `embedding_bag` gathers and adds in one pass.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import product, repeat
from threading import current_thread, main_thread

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.physics.remapping import is_traced
from unsmear.streams import lean_pool

_OUT, _IN = 6, 8  # sides of a tile
_POINTS = (1, 0, -1, 2, -2, 0.5, -0.5)  # and infinity. What is added at the first is added to every result
_TILES = 160  # in a band, which stays in the cache
_FEWEST_TILES, _FEWEST_CHANNELS = 64, 64  # that repay the transforms; tiles for each thread

_Band = tuple[slice, slice]  # pictures and rows
_Sums = tuple[Tensor, Tensor]  # for each sum, the pixels that it takes and their weights


def _evaluation(terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _sparse(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many columns of each row as the fullest row needs, and their entries."""
    zero = np.isclose(matrix, 0)
    columns = zero.argsort(1, stable=True)[:, : (~zero).sum(1).max()]
    return columns, np.take_along_axis(matrix * ~zero, columns, 1)


_A_T, _B_T = _sparse(_evaluation(_OUT).T), _sparse(np.linalg.inv(_evaluation(_IN)).T)
_G_G = torch.from_numpy(np.kron(_evaluation(3), _evaluation(3))).float()


def is_faster(features: Tensor) -> bool:
    """Whether `residual_blocks` can take these (B, C, H, W) features, and beats torch's convolutions on them."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return False
    if is_traced(features) or not isinstance(features.shape[0], int):  # the older ONNX exporter's sizes are tensors
        return False
    if not (features.is_cpu and features.dtype == torch.float32 and torch.backends.mkl.is_available()):  # so on x86
        return False
    count, channels, height, width = features.shape
    tiles = count * (height // _OUT) * (width // _OUT)
    return channels >= _FEWEST_CHANNELS and tiles >= _FEWEST_TILES * torch.get_num_threads()


def residual_blocks(features: Tensor, blocks: Iterable[Iterable[Tensor]]) -> Tensor:
    """x + conv(relu(conv(x, first) + bias), second) for each block's (first, bias, second), with a padding of 1."""
    source, threads = features.permute(0, 2, 3, 1).contiguous(), torch.get_num_threads()
    bands, channels = _bands(source, threads), source.shape[3]
    inner, result = _fresh(source.shape), _fresh(source.shape)
    kernels = _fresh((2, _IN**2, channels, channels))

    @torch.inference_mode()  # the caller's mode does not reach another thread
    def transform(weight: Tensor, kernel: Tensor) -> None:
        torch.mm(_G_G, weight.permute(3, 2, 1, 0).reshape(9, -1), out=kernel.flatten(1))

    @torch.inference_mode()
    def first_half(band: _Band, bias: Tensor) -> None:
        torch.clamp(_convolved(source, band, kernels[0], bias), min=0, out=inner[band])

    @torch.inference_mode()
    def second_half(band: _Band) -> None:
        torch.add(_convolved(inner, band, kernels[1]), source[band], out=result[band])

    # A thread for each band: torch's own would wait for each other at every small step, and stall on a busy machine.
    # Other threads than the main one may outlive the pools, and would race to set torch's number of threads.
    pooled = threads > 1 and current_thread() is main_thread() and main_thread().is_alive()
    with lean_pool(threads) if pooled else nullcontext() as pool:
        each: Callable[..., Iterable[None]] = pool.map if pool else map
        for first, bias, second in blocks:
            list(each(transform, (first, second), kernels))
            list(each(first_half, bands, repeat(bias)))
            list(each(second_half, bands))
            source = result
    return result.permute(0, 3, 1, 2)


def _fresh(shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, which come far sooner


def _bands(source: Tensor, threads: int) -> list[_Band]:
    """Rows of tiles of (B, H, W, C) features, or several small pictures whole."""
    count, height, width, _ = source.shape
    across, down = -(-width // _OUT), -(-height // _OUT)
    rows = -(-min(_TILES, count * down * across // threads) // across) or 1
    together, step = max(1, rows // down), rows * _OUT
    corners = product(range(0, count, together), range(0, height, step))
    return [(slice(first, first + together), slice(top, top + step)) for first, top in corners]


def _convolved(source: Tensor, band: _Band, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    pictures, rows = band
    count, height, width, channels = source[band].shape
    seen, lines = source[pictures, max(0, rows.start - 1) : rows.stop + 1], _IN * count * -(-height // _OUT)
    values = _summed(seen, _into_tiles(count, seen.shape[1], width, height, padded=rows.start == 0))
    values = _summed(values, _into_tiles(lines, width, 1, width, padded=True))
    products = values.view(_IN**2, -1, channels) @ kernel
    if bias is not None:
        products[0] += bias
    values = _summed(products, _out_of_tiles(lines, width, 1))
    return _summed(values, _out_of_tiles(count, height, width)).view(count, height, width, channels)


def _summed(pixels: Tensor, sums: _Sums) -> Tensor:
    return F.embedding_bag(sums[0], pixels.view(-1, pixels.shape[-1]), mode="sum", per_sample_weights=sums[1])


@lru_cache(32)
def _into_tiles(outer: int, length: int, inner: int, results: int, padded: bool) -> _Sums:
    """Bᵀ along the middle of (outer, length, inner) pixels, which gives (8, outer, tiles, inner)."""
    point, line, tile, column = np.ogrid[:_IN, :outer, : -(-results // _OUT), :inner]
    places = tile[..., None] * _OUT + _B_T[0][point] - padded
    inside = places.clip(0, length - 1)
    return _sums((line[..., None] * length + inside) * inner + column[..., None], _B_T[1][point] * (inside == places))


@lru_cache(32)
def _out_of_tiles(outer: int, length: int, inner: int) -> _Sums:
    """Aᵀ, from (8, outer, tiles, inner) to (outer, length, inner)."""
    line, place, column = np.ogrid[:outer, :length, :inner]
    tile, point, weights = place[..., None] // _OUT, _A_T[0][place % _OUT], _A_T[1][place % _OUT]
    return _sums(((point * outer + line[..., None]) * -(-length // _OUT) + tile) * inner + column[..., None], weights)


def _sums(pixels: np.ndarray, weights: np.ndarray) -> _Sums:
    weights = np.broadcast_to(weights, pixels.shape).astype(np.float32, order="C")
    terms = pixels.shape[-1]
    return torch.from_numpy(pixels.astype(np.int32).reshape(-1, terms)), torch.from_numpy(weights.reshape(-1, terms))
