"""
Detection of the RL Zoo experiment whose hyperparameters name one of this package's classes.

Zoo has no plugin interface. The attribute lookup of such a class is the only code of this package that runs before
Zoo constructs a model.
"""

import sys
from types import ModuleType
from typing import Any

from sb3_latent.sb3_adapter.stack_inspection import find_experiment_manager
from sb3_latent.sb3_adapter.zoo_patch import ZooPatch


class _HookedModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name.startswith("Latent") and (manager := find_experiment_manager()) is not None:
            ZooPatch.install(manager)
        return super().__getattribute__(name)


def install_zoo_hook(module_name: str) -> None:
    """Install a ``ZooPatch`` on each ``ExperimentManager`` that looks up a ``Latent*`` class of ``module_name``."""
    sys.modules[module_name].__class__ = _HookedModule
