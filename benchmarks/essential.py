"""How much of a job's CPU time lies outside its essential arithmetic and its codecs."""

import gc
import inspect
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import wraps
from pkgutil import resolve_name
from unittest.mock import patch

import cv2
import torch

_SHORTEST_SECONDS = 0.2
# Everything else is overhead: copies, conversions of type and layout, padding, checks, planning, loading and the disk.
ESSENTIAL = {
    "codecs": [
        "imagecodecs:png_decode",
        "imagecodecs:png_encode",
        "PIL.ImageFile:ImageFile.load",
        "PIL.Image:Image.save",
        "unsmear.media.video:_decode",
        "unsmear.media.video_samples:Converter._reformat",
    ],
    "networks": [
        "unsmear.nets.unet:UNet.forward",
        "unsmear.nets.estimator:PatchNet.forward",
        "torch:Tensor.backward",
        "torch.optim:Adam.step",
        "unsmear.training.optimisers:Muon.step",
    ],
    "simulators": [
        "torch.nn.functional:grid_sample",
        "unsmear.physics.atmosphere:Air.tilt",
        "unsmear.physics.varying_blur:blurred_bands",
        "unsmear.physics.exposure:_average",
        "unsmear.physics.light:to_linear",
        "unsmear.physics.light:to_srgb",
        "unsmear.physics.filters:gaussian_blur",
        "unsmear.physics.filters:wave_pattern",
        "unsmear.physics.defocus:_defocus",
        "unsmear.physics.jpeg:jpeg",
        "unsmear.physics.seeds:noise_like",
    ],
    "registration": [
        "unsmear.physics.flow:grey_flow",
        "cv2:dft",
        "cv2:idft",
        "cv2:remap",
        "cv2:warpAffine",
        "cv2:GaussianBlur",
    ],
    "fitting": ["unsmear.physics.fitting:_search", "unsmear.physics.fitting:_refined"],
    "metrics": ["unsmear.evaluation.fidelity:psnr", "unsmear.evaluation.fidelity:_fill_tile"],
}


class _Stopwatch(threading.local):
    """Adds up the CPU time inside the functions that it wraps, over all threads. Nested calls count once."""

    running = False

    def __init__(self, laps):
        self.laps = laps

    @contextmanager
    def lap(self):
        nested, self.running, began = self.running, True, time.thread_time()
        try:
            yield
        finally:
            self.running = nested
            if not nested:
                self.laps.append(time.thread_time() - began)

    def wrap(self, function):
        @wraps(function)
        def steps(*args, **kwargs):
            items = function(*args, **kwargs)
            while (item := self.lap()(next)(items, None)) is not None:
                yield item

        return steps if inspect.isgeneratorfunction(function) else self.lap()(function)


def _replace(stack, name, stopwatch):
    """Wrap a function at its home, and wherever the package has imported it."""
    module, _, path = name.partition(":")
    parent, _, attribute = path.rpartition(".")
    original = resolve_name(name)
    users = (each for key, each in list(sys.modules.items()) if key.startswith("unsmear."))
    for home in {
        resolve_name(f"{module}:{parent}"),
        *(each for each in users if vars(each).get(attribute) is original),
    }:
        stack.enter_context(patch.object(home, attribute, stopwatch.wrap(original)))


def outside_share(job, essential=ESSENTIAL):
    """The share, and what the warm `job` returned.

    It runs with one thread for arithmetic, so the threads that Python did not start are a video codec's.
    """
    inside, python = _Stopwatch([]), _Stopwatch([])
    with ExitStack() as stack:
        for get, put in ((torch.get_num_threads, torch.set_num_threads), (cv2.getNumThreads, cv2.setNumThreads)):
            stack.callback(put, get())
            put(1)
        for names in essential.values():
            for name in names:
                _replace(stack, name, inside)
        _replace(stack, "threading:Thread.run", python)
        gc.freeze()  # one collection of all that torch has imported would outweigh a small job
        stack.callback(gc.unfreeze)
        began = time.process_time()
        result = python.lap()(job)()
        while time.process_time() - began < _SHORTEST_SECONDS:
            python.lap()(job)()
        return (sum(python.laps) - sum(inside.laps)) / (time.process_time() - began), result
