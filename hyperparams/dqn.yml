# dqn: our own settings. docs/benchmarks.md says which entries are measured.
# Exploration is constant, so it does not change with n_timesteps.

# For any task without an entry of its own. Measured in docs/benchmarks.md.
default: &default
  policy: sb3_latent.policies.LatentDQNPolicy
  n_timesteps: 1000000
  normalize: {norm_obs: false, norm_reward: true}
  batch_size: 64
  buffer_size: 100000
  exploration_final_eps: 0.2
  exploration_initial_eps: 0.2
  gradient_steps: 4
  learning_rate: 0.001
  learning_starts: 200
  n_steps: 3
  target_update_interval: 100
  train_freq: 4
  policy_kwargs: "dict(net_arch=[64, 64], optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.1))"

# The default, with RL Zoo's budgets.
CartPole-v1:
  <<: *default
  n_timesteps: 50000

Acrobot-v1:
  <<: *default
  n_timesteps: 100000

MountainCar-v0:
  <<: *default
  n_timesteps: 120000

# Tuned for this task. N-step returns, short exploration, frequent target copies and the frames matter most.
LunarLander-v3:
  policy: sb3_latent.policies.LatentDQNPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  frame_stack: 8
  n_timesteps: 100000
  batch_size: 128
  buffer_size: 40000
  exploration_final_eps: 0.15
  exploration_initial_eps: 0.15
  gamma: 0.994
  gradient_steps: 4
  learning_rate: lin_1e-3
  learning_starts: 250
  n_steps: 5
  target_update_interval: 120
  train_freq: 4
  policy_kwargs: "dict(net_arch=[64, 64], optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.15))"

# With the observer. Only the first is measured.
CartPoleNoVel-v1: &observer
  <<: *default
  env_wrapper: sb3_latent.SensorHistoryWrapper
  n_timesteps: 50000
  learning_rate: 0.0015
  target_update_interval: 60
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500), net_arch=[64, 64], optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.1))"

MountainCarNoVel-v0:
  <<: *observer
  n_timesteps: 120000

LunarLanderNoVel-v3:
  policy: sb3_latent.policies.LatentDQNPolicy
  env_wrapper: sb3_latent.SensorHistoryWrapper
  n_timesteps: 100000
  batch_size: 128
  buffer_size: 40000
  exploration_final_eps: 0.15
  exploration_initial_eps: 0.15
  gamma: 0.994
  gradient_steps: 4
  learning_rate: lin_1e-3
  learning_starts: 250
  n_steps: 5
  target_update_interval: 120
  train_freq: 4
  policy_kwargs: "dict(features_extractor_kwargs=dict(rollout_steps=500), net_arch=[64, 64], optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.15))"
