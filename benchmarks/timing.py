"""What the benchmarks share."""

import time

import torch


def fastest(jobs, rounds, device="cpu"):
    """The least milliseconds that each job took. They take turns, so that a busy machine slows them all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            began = time.perf_counter()
            job()
            if device == "cuda":
                torch.cuda.synchronize()
            best[index] = min(best[index], 1000 * (time.perf_counter() - began))
    return best


def peak_gigabytes_after(code):
    """A Python program that runs `code` and then prints its own peak memory, as Linux counts it."""
    return f"{code}\nprint(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024 / 1e9)"
