"""Remove and simulate motion blur and atmospheric turbulence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unsmear.errors import UnsmearError as UnsmearError
from unsmear.errors import UsageError as UsageError

if TYPE_CHECKING:
    from unsmear.jobs.evaluate import evaluate as evaluate
    from unsmear.jobs.restore import restore as restore
    from unsmear.jobs.restore import restore_files as restore_files
    from unsmear.jobs.train import train as train
    from unsmear.models.weights import load as load

# Imported on first use, so that `unsmear --help` does not wait for torch.
_HOMES = {
    "evaluate": "jobs.evaluate",
    "load": "models.weights",
    "restore": "jobs.restore",
    "restore_files": "jobs.restore",
    "train": "jobs.train",
}
__all__ = ["UnsmearError", "UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unsmear' has no attribute {name!r}")
    return getattr(import_module(f"unsmear.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
