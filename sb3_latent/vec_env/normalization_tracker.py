"""Tracking of the normalization statistics that apply to a policy's observations."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_latent.vec_env.normalization import (
    Normalization,
    Normalizer,
    UnknownUnitsError,
    compute_fingerprint,
    find_normalizers,
)


class NormalizationTracker:
    """
    Holds the statistics for the extractors of one policy, and refreshes them from the environment of ``get_env``.

    Statistics from ``set_statistics`` remain active until that environment is stepped or its ``obs_rms`` changes.
    This base class has no environment, so its statistics are constant. ``deepcopy`` of a tracker returns one.
    """

    def __init__(self, statistics: Normalization | None = None) -> None:
        self._statistics = statistics or Normalization()
        self._change_token: list[bytes] | None = None
        self._env: VecEnv | None = None
        self._normalizers: list[Normalizer] = []

    def get_env(self) -> VecEnv | None:
        return None

    def get_normalizers(self) -> list[Normalizer]:
        """Return the environment's normalizers, or none if their statistics cannot be determined."""
        if (env := self.get_env()) is not self._env:
            self._env = env
            try:
                self._normalizers = [] if env is None else find_normalizers(env)
            except UnknownUnitsError:
                self._normalizers = []
        return self._normalizers

    def get_statistics(self) -> Normalization:
        """Return the active statistics without caching them."""
        return self._select_statistics(self._compute_change_token())

    def get_statistics_for_pickle(self) -> Normalization:
        """Return the statistics that an unpickled copy keeps as constants."""
        return self.get_statistics()

    def refresh_statistics(self) -> Normalization:
        """Cache and return the active statistics. The same object is returned until the environment changes."""
        change_token = self._compute_change_token()
        self._statistics, self._change_token = self._select_statistics(change_token), change_token
        return self._statistics

    def set_statistics(self, statistics: Normalization) -> None:
        self._statistics, self._change_token = statistics, self._compute_change_token()

    def _compute_change_token(self) -> list[bytes] | None:
        """Return a value that changes with the normalizers' statistics and with each observation that they process."""
        normalizers = self.get_normalizers()
        if self._env is None:
            return None
        token = compute_fingerprint(normalizers)
        for normalizer in normalizers:
            if (observations := vars(normalizer).get("old_obs")) is not None:
                arrays = observations.values() if isinstance(observations, dict) else [observations]
                token += [array.tobytes() for array in arrays]
        return token

    def _select_statistics(self, change_token: list[bytes] | None) -> Normalization:
        if self._env is None or change_token == self._change_token:
            return self._statistics
        normalizers, stored = self._normalizers, self._statistics
        current = Normalization.from_normalizers(normalizers) if normalizers else Normalization.from_env(self._env)
        return current if current.has_seen_data or not (stored.is_active or stored.is_partial) else stored

    def __deepcopy__(self, memo: dict[int, Any]) -> "NormalizationTracker":
        return NormalizationTracker(self.get_statistics())
