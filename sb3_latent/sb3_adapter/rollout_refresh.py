"""Recomputation of an on-policy rollout after the features have changed."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

# By step and environment index: the reward and the terminal observation of an episode that reached its time limit
Truncations = dict[tuple[int, int], tuple[float, Any]]


@th.no_grad()
def refresh_rollout(model: Any, truncations: Truncations) -> None:
    """Recompute every value of ``model.rollout_buffer`` that ``collect_rollouts`` took from the policy."""
    buffer, policy = model.rollout_buffer, model.policy
    lstm_states = _get_initial_lstm_states(model)

    def predict_values(observations: Any, env_indices: slice, episode_starts: np.ndarray) -> th.Tensor:
        if lstm_states is None:
            return policy.predict_values(observations)
        states = tuple(state[:, env_indices].contiguous() for state in lstm_states.vf)
        return policy.predict_values(observations, states, buffer.to_torch(episode_starts).float())

    for step in range(buffer.buffer_size):
        if isinstance(buffer.observations, dict):
            observations = {key: buffer.to_torch(values[step]) for key, values in buffer.observations.items()}
        else:
            observations = buffer.to_torch(buffer.observations[step])
        actions, arguments = buffer.to_torch(buffer.actions[step]), []
        if isinstance(model.action_space, spaces.Discrete):
            actions = actions.long().flatten()
        if hasattr(buffer, "action_masks"):
            arguments = [buffer.action_masks[step]]
        elif lstm_states is not None:
            arguments = [lstm_states, buffer.to_torch(buffer.episode_starts[step])]
            buffer.hidden_states_pi[step], buffer.cell_states_pi[step] = (state.cpu() for state in lstm_states.pi)
            buffer.hidden_states_vf[step], buffer.cell_states_vf[step] = (state.cpu() for state in lstm_states.vf)
            lstm_states = policy(observations, *arguments, deterministic=True)[3]
        values, log_probs, _ = policy.evaluate_actions(observations, actions, *arguments)
        buffer.values[step], buffer.log_probs[step] = values.cpu().flatten(), log_probs.cpu()

        for env_index in range(buffer.n_envs):
            if (step, env_index) in truncations:
                reward, terminal_observation = truncations[step, env_index]
                terminal_tensor = policy.obs_to_tensor(terminal_observation)[0]
                terminal_value = predict_values(terminal_tensor, slice(env_index, env_index + 1), np.zeros(1))
                buffer.rewards[step, env_index] = reward + model.gamma * terminal_value.item()

    dones = model._last_episode_starts
    last_values = predict_values(obs_as_tensor(model._last_obs, model.device), slice(None), dones)
    buffer.compute_returns_and_advantage(last_values, dones)
    if lstm_states is not None:
        model._last_lstm_states = lstm_states


def _get_initial_lstm_states(model: Any) -> Any:
    """Return the LSTM states before the first step of RecurrentPPO's rollout, or None for any other algorithm."""
    buffer = model.rollout_buffer
    if not hasattr(buffer, "hidden_states_pi"):
        return None
    actor_states = buffer.to_torch(buffer.hidden_states_pi[0]), buffer.to_torch(buffer.cell_states_pi[0])
    critic_states = buffer.to_torch(buffer.hidden_states_vf[0]), buffer.to_torch(buffer.cell_states_vf[0])
    return type(model._last_lstm_states)(actor_states, critic_states)
