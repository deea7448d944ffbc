"""The paper's exploration schedule, which SB3's DQN has no setting for."""

from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule


class EpisodeEpsilonDecay(BaseCallback):
    """Multiply DQN's ε by ``decay`` after each episode, from its initial value down to its final one."""

    model: DQN

    def __init__(self, decay: float = 0.995) -> None:
        super().__init__()
        self.decay = decay

    def _on_training_start(self) -> None:
        self.model.exploration_schedule = self._schedule = ConstantSchedule(self.model.exploration_initial_eps)

    def _on_step(self) -> bool:
        if episode_count := self.locals["dones"].sum():
            self._schedule.val = max(
                self._schedule.val * self.decay ** int(episode_count), self.model.exploration_final_eps
            )
        return True
