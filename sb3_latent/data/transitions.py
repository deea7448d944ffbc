"""Observations and actions in time order, with episode boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_latent.data.state_dataset import validate_rows
from sb3_latent.space_utils import Subspaces, flatten_batch
from sb3_latent.window import get_action_cardinalities


@dataclass(frozen=True, eq=False)
class Transitions:
    """
    A log of observations and actions in time order, for ``pretrain_encoder`` and ``pretrain_policy``.

    ``load_transitions`` creates one from a file or a DataFrame. Construct one directly from arrays. Row ``i`` contains
    an observation and the action taken after it, so row ``i + 1`` contains the result, unless it starts an episode.
    Episodes are consecutive, never interleaved.

    >>> log = Transitions(
    ...     observations=np.array([[20.0], [20.4], [19.0]]),
    ...     actions=np.array([1, 0, 1]),
    ...     episode_starts=np.array([True, False, True]),
    ...     columns=("temperature",),
    ... )
    >>> len(log), log.actions.shape
    (3, (3, 1))

    :param observations: Finite values of shape ``(rows, channels)``, in the environment's units and order.
    :param actions: Shape ``(rows, action_size)`` or ``(rows,)``, as the environment's ``step`` takes them.
    :param episode_starts: Booleans of shape ``(rows,)``. The first row always starts an episode.
    :param columns: Channel names, which an encoder stores and reports.
    :param env_steps: Number of environment steps that pretraining spent to collect the rows. 0 for an existing log.
    :param keys: For a Dict observation, the number of columns of each key, in column order. If None, the columns are
        already flattened by sorted key, with discrete subspaces one-hot encoded.
    :param action_columns: The names of the action's components, which a policy's report uses.
    """

    observations: np.ndarray
    actions: np.ndarray
    episode_starts: np.ndarray
    columns: tuple[str, ...] | None = None
    env_steps: int = 0
    keys: dict[str, int] | None = None
    action_columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        observations, actions = (
            validate_rows(self.observations, "The observations"),
            validate_rows(self.actions, "The actions"),
        )
        episode_starts = np.array(self.episode_starts, dtype=bool)
        if episode_starts.shape != (len(observations),) or len(actions) != len(observations):
            raise ValueError(
                "observations, actions and episode_starts must have the same length (one of each in every row), got "
                f"{len(observations)} observations, {len(actions)} actions and episode_starts of shape "
                f"{episode_starts.shape}."
            )
        if self.columns is not None and len(self.columns) != observations.shape[1]:
            raise ValueError(f"columns must have {observations.shape[1]} names, one per channel, got {self.columns!r}.")
        if self.action_columns is not None and len(self.action_columns) != actions.shape[1]:
            raise ValueError(f"action_columns must have {actions.shape[1]} names, got {self.action_columns!r}.")
        episode_starts[0] = True
        for name, value in dict(observations=observations, actions=actions, episode_starts=episode_starts).items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.observations)

    @staticmethod
    def from_vectorized_steps(
        observations: ArrayLike,
        actions: ArrayLike,
        episode_starts: ArrayLike,
        env_steps: int = 0,
    ) -> "Transitions":
        """Convert arrays of shape ``(steps, environments, ...)``, ordering the rows by environment."""
        start_mask = np.array(episode_starts, dtype=bool)
        start_mask[0] = True
        tables = (np.swapaxes(values, 0, 1).reshape(start_mask.size, -1) for values in (observations, actions))
        return Transitions(next(tables), next(tables), start_mask.T.ravel(), env_steps=env_steps)

    @staticmethod
    def concatenate(logs: Sequence["Transitions"]) -> "Transitions":
        if len(layouts := {(log.observations.shape[1], log.actions.shape[1], str(log.keys)) for log in logs}) > 1:
            raise ValueError(
                f"The logs must have the same (channel count, action size, keys), got {sorted(layouts)}. "
                "Load them separately."
            )
        if len(logs) == 1:
            return logs[0]
        tables = (
            np.concatenate([getattr(log, name) for log in logs])
            for name in ("observations", "actions", "episode_starts")
        )
        return replace(logs[0], observations=next(tables), actions=next(tables), episode_starts=next(tables))

    def select_channels(self, subspaces: Subspaces) -> "Transitions":
        """Keep the columns of ``subspaces``, and one-hot encode the discrete ones."""
        keys: dict[Any, int] = self.keys or {None: self.observations.shape[1]}
        if self.keys is None and None not in subspaces:
            return self  # already flattened, in the order of the sorted keys
        if missing_keys := subspaces.keys() - keys.keys():
            problem = (
                "is not a Dict. Pass its columns as a list"
                if None in missing_keys
                else f"also has {sorted(missing_keys)}"
            )
            raise ValueError(
                f"The transitions have the keys {list(keys)}, and the environment's observation {problem}."
            )
        indices_by_key = dict(
            zip(keys, np.split(np.arange(sum(keys.values())), np.cumsum(list(keys.values()))[:-1]), strict=True)
        )
        blocks, names = [], []
        for key, subspace in subspaces.items():
            values, indices = self.observations[:, indices_by_key[key]], indices_by_key[key]
            if isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete) and len(indices) == len(
                cardinalities := get_action_cardinalities(subspace)
            ):
                if (is_invalid := (values % 1 != 0) | (values < 0) | (values >= cardinalities)).any():
                    raise ValueError(
                        f"observations contains {values[is_invalid][0]:g} for {subspace}, expected a zero-based index."
                    )
                values, indices = flatten_batch(values, {None: subspace}), indices.repeat(cardinalities)
            elif key is not None and len(indices) != spaces.flatdim(subspace):
                raise ValueError(
                    f"The transitions have {len(indices)} columns for {key!r}, "
                    f"expected {spaces.flatdim(subspace)} for {subspace}."
                )
            blocks.append(values)
            names += [self.columns[index] for index in indices] if self.columns else []
        return replace(
            self,
            observations=blocks[0] if len(blocks) == 1 else np.hstack(blocks),
            columns=tuple(names) or None,
            keys=None,
        )

    def check_compatible(self, channel_count: int, action_space: spaces.Space) -> None:
        """Raise unless there are ``channel_count`` channels and every action is in ``action_space``."""
        action_size = int(np.prod(action_space.shape or ()))
        if (self.observations.shape[1], self.actions.shape[1]) != (channel_count, action_size):
            names = f" {self.columns}" if self.columns else ""
            raise ValueError(
                f"The transitions have {self.observations.shape[1]} channels{names} and {self.actions.shape[1]} action "
                f"values, but the environment has {channel_count} and {action_size}. "
                "Record them on this environment, or select the matching columns in its order."
            )
        if isinstance(action_space, spaces.Box):
            tolerance = 0.01 * (action_space.high - action_space.low).ravel()  # tolerates rounding in the log
            is_invalid = (self.actions < action_space.low.ravel() - tolerance) | (
                self.actions > action_space.high.ravel() + tolerance
            )
        else:
            action_indices = self.actions - np.ravel(getattr(action_space, "start", 0))
            is_invalid = (
                (action_indices % 1 != 0)
                | (action_indices < 0)
                | (action_indices >= get_action_cardinalities(action_space))
            )
        if is_invalid.any():
            row = np.argmax(is_invalid.any(axis=1))
            raise ValueError(
                f"actions[{row}] is {self.actions[row].tolist()}, which is not in the environment's {action_space}. "
                "Expected actions as step() takes them: integers if discrete, in the environment's units otherwise."
            )
