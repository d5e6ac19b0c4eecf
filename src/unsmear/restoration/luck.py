"""Where a frame is sharper than usual. Bursts and video weight their frames by it."""

from collections.abc import Sequence

import numpy as np

from unsmear.restoration.arrays import reduced_grey, smooth
from unsmear.restoration.registration import detail, enlarged

_POOL = 4  # guide pixels to a pixel of the weights
_PATCH = 1.5  # σ, in those: through long paths, a lucky moment sharpens little more than a word
_STRANGE = 3  # times the usual difference from the reference


class Luck:
    """Weights for guides that are bent onto `reference`. `samples` are a few such guides, if there are any to hand.

    One standard deviation of the samples' detail earns e times the weight. So about as many frames count everywhere,
    and the result has the even blur and noise that the model was trained on. Where the samples hardly vary, `favour`
    is the limit: a fifth more energy earns at most e^(favour / 10) times the weight.
    """

    def __init__(self, reference: np.ndarray, favour: float, samples: Sequence[np.ndarray] = ()) -> None:
        self._detail = detail(reference)
        energy = _pooled(self._detail**2)
        self._energy = energy + (0.1 * energy.mean() + 1e-20)
        self._unit = self._energy / favour
        self._usual: np.ndarray | float = np.inf  # without samples, no difference is strange
        if measures := [self._compared(sample) for sample in samples]:
            self._usual = smooth(np.median([unlike for _, unlike in measures], 0), 2)
            spread = np.sqrt(smooth(np.var([self._excess(*each) for each in measures], 0), 2))
            self._unit = np.maximum(spread, self._unit)

    def __call__(self, bent: np.ndarray) -> np.ndarray:
        excess = self._excess(*self._compared(bent))
        return enlarged(np.exp((excess / self._unit).clip(-6, 3)), bent.shape, _POOL)

    def _compared(self, bent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much more of the reference's detail a guide shows, and the energy of its difference."""
        difference = detail(bent) - self._detail
        return _pooled(difference * self._detail), _pooled(difference**2)

    def _excess(self, shared: np.ndarray, unlike: np.ndarray) -> np.ndarray:
        """Half of the energy that a guide has beyond the reference's.

        A passing bird or a failed registration adds energy too, so a difference far beyond the usual counts against it,
        unless it follows the reference's own edges, as that of a very lucky frame does.
        """
        allowed = _STRANGE * (self._usual + shared.clip(0) * (shared / self._energy))
        return shared + np.minimum(unlike, 2 * allowed - unlike) / 2


def _pooled(guide: np.ndarray) -> np.ndarray:
    return smooth(reduced_grey(guide[..., None], _POOL), _PATCH)
