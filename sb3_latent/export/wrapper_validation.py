"""Validates that each wrapper of a model is either part of the exported file, or applied by the user."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sb3_latent.export.stateful_policy_module import StateLayout
from sb3_latent.vec_env.normalization import Normalization
from sb3_latent.vec_env.wrapper_description import NORMALIZER_KINDS, WrapperChain, WrapperInfo
from sb3_latent.vec_env.wrapper_order import check_chain_order, check_fallback_order

# These are part of the file, define the documented form of its input, or exist only in simulation.
_SUPPORTED_KINDS = (
    *NORMALIZER_KINDS, "frame_stack_observation", "vec_frame_stack", "vec_transpose_image", "simulated_sensor",
)  # fmt: skip


def check_wrappers(
    chain: WrapperChain,
    external_wrappers: Collection[str],
    normalization: Normalization,
    layout: StateLayout | None,
    has_history: bool,
) -> None:
    """
    Raise ValueError unless the file and ``external_wrappers`` together reproduce ``chain``.

    :param layout: The layout of a stateful file, or None.
    :param has_history: Whether the model's observation space contains a history.
    """
    exported_kinds = list(NORMALIZER_KINDS) if normalization.stages else []
    if layout is not None and layout.frame_count > 1:
        exported_kinds.append("vec_frame_stack")
    if layout is not None and has_history:
        check_chain_order(chain)
    _check_observation_order(chain, exported_kinds)

    supported_kinds = (*_SUPPORTED_KINDS, "history") if has_history else _SUPPORTED_KINDS
    rescalers = _get_exported_rescalers(chain, external_wrappers)
    required = [
        wrapper
        for wrapper in chain
        if wrapper.kind not in supported_kinds and not any(wrapper is rescaler for rescaler in rescalers)
        if wrapper.needs_controller or (layout is None and wrapper.relative_max_move is not None)
    ]
    if missing := [wrapper for wrapper in required if wrapper.name not in external_wrappers]:
        names = list(dict.fromkeys(wrapper.name for wrapper in required))
        raise ValueError(
            f"The model was trained with wrappers that the file cannot include: "
            f"{'; '.join(dict.fromkeys(map(_format_reason, missing)))}. If your controller applies them itself, pass "
            f"external_wrappers={names} (--external-wrappers {' '.join(names)})."
        )


def get_action_bounds(chains: list[WrapperChain], external_wrappers: Collection[str]) -> list[Any] | None:
    """Return the ``[low, high]`` that the file maps its action to, or None if it includes no ``RescaleAction``."""
    rescalers_by_chain = [_get_exported_rescalers(chain, external_wrappers) for chain in chains]
    bounds = [rescalers[-1].inner_action_bounds if rescalers else None for rescalers in rescalers_by_chain]
    if any(other != bounds[0] for other in bounds):
        raise ValueError(
            f"RescaleAction differs between the model's environments: it maps actions to {bounds}. Expected the same "
            "bounds in each. To rescale the action yourself, pass external_wrappers=['RescaleAction'] "
            "(--external-wrappers RescaleAction)."
        )
    return bounds[0] if bounds else None


def get_relative_max_move(chains: list[WrapperChain]) -> list[Any] | None:
    """Return the ``max_move`` of the fallback, as a fraction of the action's range, or None if there is none."""
    limits = [wrapper.relative_max_move for chain in chains for wrapper in chain if wrapper.relative_max_move]
    for chain in chains if limits else ():
        check_fallback_order(chain)
    return np.min(limits, axis=0).tolist() if limits else None


def _get_exported_rescalers(chain: WrapperChain, external_wrappers: Collection[str]) -> WrapperChain:
    """Return the ``RescaleAction`` wrappers that an action passes before any other action wrapper, outermost first."""
    rescalers = []
    for wrapper in reversed(chain):
        if wrapper.changes_actions and wrapper.kind != "fallback":
            if wrapper.inner_action_bounds is None or wrapper.name in external_wrappers:
                break
            rescalers.append(wrapper)
    return rescalers


def _check_observation_order(chain: WrapperChain, exported_kinds: list[str]) -> None:
    """The user can apply an observation wrapper only before the file, so it must be inside the exported ones."""
    for index, inner in enumerate(chain):
        for outer in chain[index + 1 :] if inner.kind in exported_kinds else ():
            if outer.kind == "other" and outer.changes_observations:
                option = "stateful=False (--no-stateful)"
                if inner.kind in NORMALIZER_KINDS:
                    option = "vec_normalize=False (--not-normalized)"
                raise ValueError(
                    f"The wrapper {outer.name} may change observations after {inner.name}, which is part of the file. "
                    f"Train with {outer.name} inside {inner.name}, or apply both yourself and pass {option} and "
                    f"external_wrappers=[{outer.name!r}] (--external-wrappers {outer.name})."
                )


def _format_reason(wrapper: WrapperInfo) -> str:
    if wrapper.kind == "fallback":
        return f"{wrapper.name} needs your controller for safe_bounds and max_deviation, and a state for max_move"
    if wrapper.kind != "rescale_action":
        targets = ["actions"] * wrapper.changes_actions + ["observations"] * wrapper.changes_observations
        return f"{wrapper.name} may change {' and '.join(targets)}"
    if wrapper.inner_action_bounds is not None:
        return f"{wrapper.name} is inside another action wrapper"
    return f"{wrapper.name} has unrecorded bounds (to include it, export the model loaded with its environment)"
