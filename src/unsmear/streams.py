"""Working ahead in a stream, on other threads or not."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier

import torch


def in_parallel[Input, Result](
    step: Callable[[Input], Result], inputs: Iterable[Input], threads: int
) -> Iterator[Result]:
    """`map`, with so many inputs under way at once. Torch and OpenCV free the GIL."""
    if threads <= 1:
        yield from map(step, inputs)
        return
    under_way = deque[Future[Result]]()
    with lean_pool(threads) as pool:
        for each in inputs:
            under_way.append(pool.submit(step, each))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()


@contextmanager
def lean_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads in which torch starts no more of its own."""
    usual, all_started = torch.get_num_threads(), Barrier(threads)
    with ThreadPoolExecutor(threads, initializer=_use_one_thread) as pool:
        try:
            list(pool.map(Barrier.wait, [all_started] * threads))
        finally:
            all_started.abort()
            torch.set_num_threads(usual)  # any thread that starts later takes the last number that was set
        yield pool


def _use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call into torch would otherwise undo the next line
    torch.set_num_threads(1)


def with_results[Input, Result](
    inputs: Iterable[Input], step: Callable[[Iterator[Input]], Iterable[Result]]
) -> Iterator[tuple[Input, Result]]:
    """Each input with its result, lazily. `itertools.tee` would free the inputs only dozens at a time."""
    waiting: deque[Input] = deque()

    def remembered() -> Iterator[Input]:
        for each in inputs:
            waiting.append(each)
            yield each

    return ((waiting.popleft(), result) for result in step(remembered()))
