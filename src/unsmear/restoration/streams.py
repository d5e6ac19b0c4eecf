"""Steps that read ahead in a stream."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Input = TypeVar("Input")
Result = TypeVar("Result")


def in_parallel(step: Callable[[Input], Result], inputs: Iterable[Input], threads: int) -> Iterator[Result]:
    """`map`, with so many inputs under way at once. Each has one of torch's threads, and OpenCV frees the GIL."""
    if threads <= 1:
        yield from map(step, inputs)
        return
    usual, under_way = torch.get_num_threads(), deque[Future[Result]]()
    try:
        with ThreadPoolExecutor(threads, initializer=use_one_thread) as pool:
            for each in inputs:
                under_way.append(pool.submit(step, each))
                if len(under_way) > threads:
                    yield under_way.popleft().result()
            while under_way:
                yield under_way.popleft().result()
    finally:
        torch.set_num_threads(usual)  # threads that start later take the last number that was set


def use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call into torch would otherwise undo the next line
    torch.set_num_threads(1)


def with_results(
    inputs: Iterable[Input], step: Callable[[Iterator[Input]], Iterable[Result]]
) -> Iterator[tuple[Input, Result]]:
    """Each input with its result, lazily. `itertools.tee` would free the inputs only dozens at a time."""
    waiting: deque[Input] = deque()

    def remembered() -> Iterator[Input]:
        for each in inputs:
            waiting.append(each)
            yield each

    return ((waiting.popleft(), result) for result in step(remembered()))
