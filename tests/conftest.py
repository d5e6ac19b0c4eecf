"""Fixtures that every part's tests can use."""

from dataclasses import dataclass

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import HealthCheck, settings

from unsmear.cli.app import main
from unsmear.evaluation.pretrained import WeightsUnavailable

# Nothing may depend on the clock: the machine can be under load.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def repeatable_chance():
    """A test's random weights and pictures must not depend on the run, or on the tests before it."""
    torch.manual_seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Perceptual losses and scores download their networks."""
    try:
        return (yield)
    except WeightsUnavailable as error:
        pytest.skip(f"offline: {error}")


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Run the command line in this process."""

    def run(*words):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return Finished(stop.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def photo():
    """A 400×600 photograph that no bundled model was trained on."""
    picture = skimage.data.coffee()
    picture.flags.writeable = False
    return picture


@pytest.fixture(scope="session")
def streaked(photo):
    """The photograph under 11 px of horizontal motion, made without the project's own simulator."""
    picture = cv2.filter2D(photo, -1, np.full((1, 11), 1 / 11))
    picture.flags.writeable = False
    return picture


@pytest.fixture(scope="session")
def patch(streaked):
    """A small blurred picture with odd, unequal sides."""
    return streaked[210:257, 300:369]
