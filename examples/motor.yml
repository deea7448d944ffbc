# DQN on the motor of plants.py, with the observer that `sb3-latent pretrain` wrote.
Motor-v0:
  policy: sb3_latent.policies.LatentDQNPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  n_timesteps: 6000
  batch_size: 64
  buffer_size: 20000
  exploration_final_eps: 0.15
  exploration_fraction: 0.1
  gamma: 0.95
  gradient_steps: 4
  learning_rate: lin_2e-3
  n_steps: 3
  target_update_interval: 100
  train_freq: 4
  policy_kwargs: "dict(features_extractor_kwargs=dict(encoder='encoder.pt'))"
