# The extractor on the tank. normalized_ppo.yml differs only in `normalize`.
default:
  policy: MlpPolicy
  n_timesteps: 30000
  gamma: 0.9
  learning_rate: 0.001
  n_steps: 256
