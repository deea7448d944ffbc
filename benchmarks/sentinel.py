"""A sensor fault for the studies of channel scaling."""

import gymnasium as gym


class SentinelReading(gym.ObservationWrapper):
    """Replace the first channel of one reading with 9999, early enough to be among the calibration data."""

    def __init__(self, env: gym.Env, reading_index: int = 80) -> None:
        super().__init__(env)
        self.remaining_readings = reading_index + 1

    def observation(self, observation):
        self.remaining_readings -= 1
        if self.remaining_readings == 0:
            observation = observation.copy()
            observation[0] = 9999
        return observation
