# The extractor on the tank. normalized_dqn.yml differs only in `normalize`.
default:
  policy: MlpPolicy
  n_timesteps: 10000
  batch_size: 64
  buffer_size: 10000
  exploration_final_eps: 0.15
  exploration_fraction: 0.1
  gamma: 0.9
  gradient_steps: 4
  learning_rate: 0.001
  n_steps: 3
  target_update_interval: 100
  train_freq: 4
