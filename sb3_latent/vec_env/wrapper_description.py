"""Describes the wrappers of an environment that affect its actions or observations, in a form that a zip can store."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import ClipAction, FrameStackObservation, NormalizeObservation, RescaleAction
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from sb3_latent.sensors.fallback import FallbackControllerWrapper
from sb3_latent.sensors.faults import SensorFaultWrapper
from sb3_latent.sensors.history import SensorHistoryWrapper
from sb3_latent.sensors.noise import GaussianNoiseWrapper
from sb3_latent.vec_env.wrapper_source import may_change_actions, may_change_observations
from sb3_latent.wrapper_chain import get_wrapper_chain, is_closed

_DESCRIPTION_ATTRIBUTE = "sb3_latent_wrappers"


@dataclass(frozen=True)
class WrapperInfo:
    """
    The effect of one wrapper.

    :param kind: A kind in ``_KNOWN_WRAPPERS``, or ``"other"``.
    :param inner_action_bounds: For ``RescaleAction``, the ``[low, high]`` that it maps actions to, if known.
    :param relative_max_move: For a fallback, its ``max_move`` as a fraction of the action's range.
    :param needs_controller: False for a fallback that is known to have neither ``safe_bounds`` nor ``max_deviation``.
    """

    name: str
    kind: str
    changes_actions: bool = False
    changes_observations: bool = False
    inner_action_bounds: list[Any] | None = None
    relative_max_move: list[Any] | None = None
    needs_controller: bool = True

    def to_record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "changes_actions": self.changes_actions,
            "changes_observations": self.changes_observations,
            "inner_action_bounds": self.inner_action_bounds,
            "relative_max_move": self.relative_max_move,
            "needs_controller": self.needs_controller,
        }


# The wrappers of one environment, innermost first, without those that forward both actions and observations.
WrapperChain = list[WrapperInfo]

# The kinds are stored in zips. ``wrapper_order`` and ``export.wrapper_validation`` list the kinds that they support.
_KNOWN_WRAPPERS: dict[type, dict[str, Any]] = {
    SensorHistoryWrapper: dict(kind="history", changes_observations=True),
    GaussianNoiseWrapper: dict(kind="simulated_sensor", changes_observations=True),
    SensorFaultWrapper: dict(kind="simulated_sensor", changes_observations=True),
    FallbackControllerWrapper: dict(kind="fallback", changes_actions=True),
    RescaleAction: dict(kind="rescale_action", changes_actions=True),
    NormalizeObservation: dict(kind="normalize_observation", changes_observations=True),
    FrameStackObservation: dict(kind="frame_stack_observation", changes_observations=True),
    VecNormalize: dict(kind="vec_normalize", changes_observations=True),
    VecFrameStack: dict(kind="vec_frame_stack", changes_observations=True),
    VecTransposeImage: dict(kind="vec_transpose_image", changes_observations=True),
}
NORMALIZER_KINDS = ("normalize_observation", "vec_normalize")


def describe_wrappers(env: VecEnv | gym.Env) -> dict[str, Any]:
    """
    Return a JSON-serializable description of the wrappers of ``env``, without stepping or resetting it.

    ``"chains"`` holds each distinct ``WrapperChain`` of the sub-environments. ``"is_complete"`` is False if their
    Gymnasium wrappers cannot be inspected, as in a custom or closed ``VecEnv``.
    """
    base_env, *wrappers = get_wrapper_chain(env)
    if wrappers and not isinstance(base_env, VecEnv | gym.Env):  # an adapter for a simulator, as for EnvPool
        base_env, *wrappers = wrappers
    inner_chains = [[]] if isinstance(base_env, gym.Env) else _describe_sub_envs(base_env)
    outer_chain = _describe_chain(wrappers)
    chains: list[WrapperChain] = []
    for inner_chain in inner_chains or [[]]:
        if (chain := inner_chain + outer_chain) not in chains:
            chains.append(chain)
    return {
        "chains": [[wrapper.to_record() for wrapper in chain] for chain in chains],
        "is_complete": bool(inner_chains),
    }


def parse_chains(description: dict[str, Any]) -> list[WrapperChain]:
    """Return the chains in a result of ``describe_wrappers``."""
    return [[WrapperInfo(**record) for record in chain] for chain in description["chains"]]


def describe_wrapper_class(wrapper_class: type) -> WrapperChain:
    """Return an entry for the known wrapper that ``wrapper_class`` extends, and one for any change that it adds."""
    name = wrapper_class.__name__
    base_class = next((known for known in _KNOWN_WRAPPERS if issubclass(wrapper_class, known)), object)
    entries = [] if base_class is object else [WrapperInfo(name, **_KNOWN_WRAPPERS[base_class])]
    changes_actions = may_change_actions(wrapper_class, base_class)
    changes_observations = may_change_observations(wrapper_class, base_class)
    if changes_actions or changes_observations:
        entries.append(WrapperInfo(name, "other", changes_actions, changes_observations))
    return entries


def _describe_chain(wrappers: list[Any]) -> WrapperChain:
    return [entry for wrapper in wrappers for entry in _describe_wrapper(wrapper)]


def _describe_wrapper(wrapper: Any) -> WrapperChain:
    inner_space: Any = (wrapper.env if isinstance(wrapper, gym.Wrapper) else wrapper.venv).action_space
    keeps_action_space = wrapper.action_space == inner_space
    if type(wrapper) is ClipAction and keeps_action_space:  # SB3 has already clipped the action to these bounds
        return []
    entries = describe_wrapper_class(type(wrapper))
    if isinstance(wrapper, RescaleAction):
        entries[0] = replace(entries[0], inner_action_bounds=[inner_space.low.tolist(), inner_space.high.tolist()])
    elif isinstance(wrapper, FallbackControllerWrapper):
        entries[0] = replace(
            entries[0], needs_controller=bool(wrapper.safe_bounds) or wrapper.max_deviation is not None
        )
        if wrapper.relative_max_move is not None:
            entries[0] = replace(entries[0], relative_max_move=wrapper.relative_max_move.tolist())
    elif not keeps_action_space and not any(entry.changes_actions for entry in entries):
        entries.append(WrapperInfo(type(wrapper).__name__, "other", changes_actions=True))
    return entries


def _describe_sub_envs(base_env: Any) -> list[WrapperChain]:
    """Return the chain of each sub-environment, or an empty list if they cannot be inspected."""
    if isinstance(base_env, DummyVecEnv):
        return [_describe_chain(get_wrapper_chain(sub_env)[1:]) for sub_env in base_env.envs]
    if is_closed(base_env):
        return []
    try:
        has_wrappers = base_env.env_is_wrapped(_WrapperInspector)
        if not any(has_wrappers):
            return [[]] if isinstance(base_env, SubprocVecEnv) else []
        return [
            base_env.get_attr(_DESCRIPTION_ATTRIBUTE, [index])[0] if is_wrapped else []
            for index, is_wrapped in enumerate(has_wrappers)
        ]
    except Exception:  # a custom VecEnv may implement neither method, and can raise anything
        if type(base_env) is SubprocVecEnv:
            raise
        return []


class _WrapperInspectorType(type):
    def __instancecheck__(cls, wrapper: Any) -> bool:
        setattr(wrapper, _DESCRIPTION_ATTRIBUTE, _describe_chain(get_wrapper_chain(wrapper)[1:]))
        return True


class _WrapperInspector(metaclass=_WrapperInspectorType):
    """
    ``env_is_wrapped(_WrapperInspector)`` stores the chain's description on the outermost wrapper, for ``get_attr``.

    Its ``isinstance`` call is the only way to run a function on an environment in a ``SubprocVecEnv`` worker.
    ``get_attr("env")`` would pickle the environment, and a worker exits if that fails.
    """
