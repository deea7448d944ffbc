# ppo.yml with one reading of 9999 early in training.
default:
  policy: MlpPolicy
  n_timesteps: 30000
  gamma: 0.9
  learning_rate: 0.001
  n_steps: 256
  env_wrapper: sentinel.SentinelReading
