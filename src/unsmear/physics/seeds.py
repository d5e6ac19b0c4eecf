"""Each image owns its seed, so neither the size nor the order of a batch changes what happens to it.

Numbers are drawn on the CPU and then moved, so one seed gives the same blur on every device. Only noise for every
pixel is drawn where the pictures are. Global random state is neither read nor changed.
"""

import hashlib
import operator
import secrets
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from unsmear.errors import UsageError

Seed = int | Sequence[int] | None


def derive(seed: int, *labels: int | str) -> int:
    """A seed for one named purpose, unrelated to `seed` itself and to that of any other labels."""
    name = "/".join(map(str, (seed, *labels))).encode(errors="surrogatepass")  # a file's name need not be UTF-8
    digest = hashlib.blake2b(name, digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 11  # 53 bits survive any JSON reader


def seeds_for(seed: Seed, count: int) -> list[int]:
    """One seed for each of `count` images.

    A sequence names them all. An integer is the first image's, and the others are derived from it. None draws anew.
    """
    if seed is None:
        seed = secrets.randbits(53)
    if isinstance(seed, Integral | int):
        return [derive(int(seed), index) if index else int(seed) for index in range(count)]
    try:
        seeds = [operator.index(each) for each in seed]
    except TypeError:
        raise UsageError(f"seed must be an integer, one integer for each image, or None; got {seed!r}") from None
    if len(seeds) != count:
        raise UsageError(f"seed has {len(seeds)} entries for {count} images")
    return seeds


def generators(seed: Seed, count: int, purpose: str = "", device: torch.device | str = "cpu") -> list[torch.Generator]:
    """One generator for each image. Steps that share a seed stay independent by naming their `purpose`."""
    return [torch.Generator(device).manual_seed(derive(each, purpose)) for each in seeds_for(seed, count)]


def normals(rngs: Sequence[torch.Generator], *shape: int) -> Tensor:
    """Standard normal draws of shape (len(rngs), *shape), each row from its own generator, and on its device."""
    draws = torch.empty(len(rngs), *shape, dtype=torch.float32, device=rngs[0].device if rngs else "cpu")
    for row, rng in zip(draws, rngs, strict=True):
        row.normal_(generator=rng)
    return draws


def noise_like(images: Tensor, seed: Seed, purpose: str = "") -> Tensor:
    """Standard normal noise with the shape, device and dtype of the batch `images`."""
    return normals(generators(seed, len(images), purpose, images.device), *images.shape[1:]).to(images)
