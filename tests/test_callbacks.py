import gymnasium as gym
import pytest
from stable_baselines3 import DQN

from sb3_latent.callbacks import EpisodeEpsilonDecay


@pytest.mark.parametrize("floor", [0.01, 0.9])
def test_epsilon_decays_by_episode(floor):
    model = DQN("MlpPolicy", gym.make("CartPole-v1"), exploration_final_eps=floor, learning_starts=999, seed=0)
    model.learn(600, callback=EpisodeEpsilonDecay(0.98))
    episodes = len(model.ep_info_buffer)
    assert episodes > 10
    assert model.exploration_rate == pytest.approx(max(floor, 0.98**episodes))
