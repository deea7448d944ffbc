"""Validates that a ``SensorHistoryWrapper`` records the agent's actions, and that the agent receives it unchanged."""

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.vec_env.wrapper_description import WrapperChain, WrapperInfo, describe_wrappers, parse_chains
from sb3_latent.window import find_history, get_encoded_action_size

# A history scales actions by their bounds, so it is identical on either side of RescaleAction.
_KINDS_ALLOWED_OUTSIDE_HISTORY = ("rescale_action", "vec_normalize", "vec_transpose_image")
_FIX_BY_KIND = {
    "normalize_observation": "Replace it with VecNormalize, outside SensorHistoryWrapper.",
    "frame_stack_observation": "Remove it: a history already holds the earlier frames.",
    "vec_frame_stack": "Remove it (frame_stack in RL Zoo): a history already holds the earlier frames.",
}


def check_history_wrapper_order(env: gym.Env | VecEnv) -> None:
    """
    Raise ValueError if a wrapper outside ``SensorHistoryWrapper`` may change actions or observations.

    ``env`` is neither stepped nor reset. Any environment without a history is valid.
    """
    for chain in parse_chains(describe_wrappers(env)):
        check_chain_order(chain)
    check_history_action_size(env.observation_space, env.action_space)


def check_chain_order(chain: WrapperChain) -> None:
    """Apply the rule of ``check_history_wrapper_order`` to the description of one environment."""
    kinds = [wrapper.kind for wrapper in chain]
    for wrapper in chain[kinds.index("history") + 1 :] if "history" in kinds else ():
        if wrapper.kind not in _KINDS_ALLOWED_OUTSIDE_HISTORY:
            raise ValueError(_format_order_error(wrapper))
    if "history" in kinds:
        check_fallback_order(chain)


def check_fallback_order(chain: WrapperChain) -> None:
    """Raise ValueError unless the action that a fallback applied can be expressed in the agent's action space."""
    kinds = [wrapper.kind for wrapper in chain]
    for wrapper in chain[kinds.index("fallback") + 1 :] if "fallback" in kinds else ():
        if wrapper.changes_actions and wrapper.kind != "rescale_action":
            raise ValueError(
                f"The wrapper {wrapper.name} is outside FallbackControllerWrapper and may change actions, so the "
                "applied action cannot be recorded. Put it inside, and let the controller return its actions."
            )


def check_history_action_size(observation_space: gym.Space, action_space: gym.Space) -> None:
    """Detect an action wrapper outside a history from the spaces alone, for wrappers that cannot be inspected."""
    if (history := find_history(observation_space)) is None:
        return
    if (recorded_size := history[1].window.actions) != (expected_size := get_encoded_action_size(action_space)):
        raise ValueError(
            f"The history records {recorded_size} values per action, expected {expected_size} for action_space "
            f"{action_space}. Put every action wrapper inside SensorHistoryWrapper."
        )


def _format_order_error(wrapper: WrapperInfo) -> str:
    if wrapper.changes_actions:
        effect = "actions, so the history would not record the agent's action"
    else:
        effect = "observations, so the agent would not receive the recorded history"
    default_fix = (
        f"Apply it first, as a Gymnasium wrapper: SensorHistoryWrapper({wrapper.name}(env)). "
        "In RL Zoo, list SensorHistoryWrapper last in env_wrapper."
    )
    fix = _FIX_BY_KIND.get(wrapper.kind, default_fix)
    return f"The wrapper {wrapper.name} is outside SensorHistoryWrapper and may change {effect}. {fix}"
