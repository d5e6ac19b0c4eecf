"""Remove and simulate motion blur and atmospheric turbulence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unsmear.errors import UnsmearError as UnsmearError
from unsmear.errors import UsageError as UsageError

if TYPE_CHECKING:
    from unsmear.data.condition_edits import edit_field as edit_field
    from unsmear.data.reblurring import reblur as reblur
    from unsmear.jobs.condition_plot import plot_conditions as plot_conditions
    from unsmear.jobs.conditions import make_conditions as make_conditions
    from unsmear.jobs.demo import make_demo as make_demo
    from unsmear.jobs.evaluate import evaluate as evaluate
    from unsmear.jobs.export import export as export
    from unsmear.jobs.pairs import make_pairs as make_pairs
    from unsmear.jobs.restore import restore as restore
    from unsmear.jobs.restore import restore_files as restore_files
    from unsmear.jobs.simulate import simulate_files as simulate_files
    from unsmear.jobs.stack import stack as stack
    from unsmear.jobs.stack import stack_file as stack_file
    from unsmear.jobs.train import train as train
    from unsmear.jobs.uncertainty import uncertainty as uncertainty
    from unsmear.models.weights import load as load
    from unsmear.physics.camera import Camera as Camera
    from unsmear.physics.fitting import fit_field as fit_field
    from unsmear.physics.motion import MotionBlur as MotionBlur
    from unsmear.physics.motion_field import MotionField as MotionField
    from unsmear.physics.turbulence import Turbulence as Turbulence

# Imported on first use, so that `unsmear --help` does not wait for torch.
_HOMES = {
    "Camera": "physics.camera",
    "MotionBlur": "physics.motion",
    "MotionField": "physics.motion_field",
    "Turbulence": "physics.turbulence",
    "edit_field": "data.condition_edits",
    "evaluate": "jobs.evaluate",
    "export": "jobs.export",
    "fit_field": "physics.fitting",
    "load": "models.weights",
    "make_conditions": "jobs.conditions",
    "make_demo": "jobs.demo",
    "make_pairs": "jobs.pairs",
    "plot_conditions": "jobs.condition_plot",
    "reblur": "data.reblurring",
    "restore": "jobs.restore",
    "restore_files": "jobs.restore",
    "stack": "jobs.stack",
    "stack_file": "jobs.stack",
    "simulate_files": "jobs.simulate",
    "train": "jobs.train",
    "uncertainty": "jobs.uncertainty",
}
__all__ = ["UnsmearError", "UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unsmear' has no attribute {name!r}")
    return getattr(import_module(f"unsmear.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
