"""Which device runs a network, and in which precision."""

import re
from contextlib import AbstractContextManager

import torch

from unsmear.errors import UsageError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind in present if present[kind]))
    named = re.fullmatch(r"(cuda|mps|cpu)(?::(0|[1-9][0-9]*))?", str(name))
    if not named:
        raise UsageError(f"device must be auto, cpu, cuda or mps, not {name!r}")
    kind, index = named[1], int(named[2] or 0)
    if not present[kind] or (index and index >= (torch.cuda.device_count() if kind == "cuda" else 1)):
        raise UsageError(f"device {name} is not available here")
    return torch.device(name)


def make_channels_last(network: torch.nn.Module) -> None:
    """The faster layout, for the convolutions alone: FFTformer also has weights of five axes, which cannot take it."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself multiplies bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return False


def fastest_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
