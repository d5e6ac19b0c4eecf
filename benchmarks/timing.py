"""Clocks and memory, for all the benchmarks."""

import math
import pickle
import subprocess
import sys
import time

import torch

_PATIENCE_MS = 1500
# The peak that wait4 reports would include the parent's, so the child reads its own, as Linux counts it.
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


def fastest(jobs, rounds, clock=time.perf_counter, patience=_PATIENCE_MS, best=None):
    """The least milliseconds that each job took. They take turns, so that a busy machine slows them all alike.

    One that takes longer than `patience` milliseconds runs once. `best` are times that are known already.
    """
    best = list(best or [math.inf] * len(jobs))
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            if patience < best[index] < math.inf:
                continue
            began = clock()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            best[index] = min(best[index], 1000 * (clock() - began))
    return best


def fresh_process(code, *words, given=b""):
    """The milliseconds and peak gigabytes of a new interpreter that runs `code`."""
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", f"{_PEAK}\n{code}", *map(str, words)], input=given)
    return 1000 * (time.perf_counter() - began), int(printed.split()[-1]) * 1024 / 1e9


def command(*words):
    """The same for `unsmear WORDS`."""
    return fresh_process("from unsmear.cli.app import main; main()", *words)


def script(job):
    """The same for a call that has no command."""
    return fresh_process("import pickle, sys; pickle.load(sys.stdin.buffer)()", given=pickle.dumps(job))
