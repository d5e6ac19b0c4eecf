"""Keeping a stream's inputs beside the results of a step that reads ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Input = TypeVar("Input")
Result = TypeVar("Result")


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
