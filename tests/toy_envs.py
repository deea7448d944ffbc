"""Environments that worker processes import by name."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
from helpers import RandomEnv

from sb3_latent.comparison.seeding import get_training_seed

RUN_SEEDS = {get_training_seed(run_seed): run_seed for run_seed in range(9)}  # by training seed


class FaultInjectionEnv(RandomEnv):
    """Logs its seeds in `control_directory`, and injects a fault if a file `<fault>-<run seed>` exists there."""

    def __init__(self, control_directory=None):
        super().__init__()
        self.control_directory = control_directory and Path(control_directory)

    def reset(self, *, seed=None, options=None):
        if self.control_directory and seed is not None:
            with (self.control_directory / "seeds").open("a") as log:
                log.write(f"{seed} ")
        self.run_seed = getattr(self, "run_seed", None) if seed is None else None
        if self.control_directory and seed in RUN_SEEDS:
            self.run_seed = run_seed = RUN_SEEDS[seed]
            (self.control_directory / f"pid-{run_seed}").write_text(str(os.getpid()))
            with (self.control_directory / "started").open("a") as log:
                log.write(f"{run_seed} ")
            if self.is_fault_enabled("raise"):
                raise ZeroDivisionError("injected fault")
            if self.is_fault_enabled("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            if self.is_fault_enabled("hang"):
                time.sleep(300)
        return super().reset(seed=seed)

    def is_fault_enabled(self, fault):
        return self.run_seed is not None and (self.control_directory / f"{fault}-{self.run_seed}").exists()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, float("nan") if self.is_fault_enabled("nan") else reward + (action == 1), *rest


gym.register("Controlled-v0", FaultInjectionEnv, reward_threshold=100)
gym.register("Unthresholded-v0", FaultInjectionEnv)


class FirstThreeStepsController:
    """A stateful controller that takes the rewarded action in the first three steps of an episode."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        assert observation.shape == (3,)
        self.steps += 1
        return int(self.steps <= 3)
