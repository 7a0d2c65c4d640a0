"""PET from counts to physiology, with an uncertainty on every number.

Each command is the function of the same name here. They load on first use, so that importing
the package, and the command's help, stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from petbayes.core.errors import InputError as InputError
    from petbayes.workflows.bids.command import bids as bids
    from petbayes.workflows.compare import compare as compare
    from petbayes.workflows.demo import demo as demo
    from petbayes.workflows.dynamic.command import dynamic as dynamic
    from petbayes.workflows.fit.command import fit as fit
    from petbayes.workflows.histogram import histogram as histogram
    from petbayes.workflows.project import project as project
    from petbayes.workflows.recon.command import recon as recon
    from petbayes.workflows.result import Result as Result
    from petbayes.workflows.result import load as load
    from petbayes.workflows.simulate.command import simulate as simulate

_MODULE_OF = {
    "InputError": "core.errors",
    "Result": "workflows.result",
    "fit": "workflows.fit.command",
    "recon": "workflows.recon.command",
    "simulate": "workflows.simulate.command",
    "demo": "workflows.demo",
    "dynamic": "workflows.dynamic.command",
    "project": "workflows.project",
    "compare": "workflows.compare",
    "bids": "workflows.bids.command",
    "histogram": "workflows.histogram",
    "load": "workflows.result",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'petbayes' has no attribute {name!r}")
    return getattr(import_module(f"petbayes.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
