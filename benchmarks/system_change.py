"""Make LunarLander windy partway through a run, for the training and the evaluation environments alike."""

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback


class Weather(gym.Wrapper):
    """Each episode is windy if it starts while ``Weather.windy`` is set."""

    windy = False

    def reset(self, **kwargs):
        self.unwrapped.enable_wind = Weather.windy
        return super().reset(**kwargs)


class WindFrom(BaseCallback):
    def __init__(self, step: int) -> None:
        super().__init__()
        self.step = step
        Weather.windy = False  # worker processes are reused between runs

    def _on_step(self) -> bool:
        Weather.windy = self.num_timesteps > self.step
        return True
