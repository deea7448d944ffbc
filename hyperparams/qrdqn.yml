# qrdqn: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry has our own settings only where its comment says so.

# Our settings of dqn.yml, for any task without an entry of its own. Not measured with this algorithm.
default:
  policy: sb3_latent.policies.LatentQRDQNPolicy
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
  policy_kwargs: "dict(net_arch=[64, 64], n_quantiles=25, optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.1))"

LunarLander-v3:
  policy: sb3_latent.policies.LatentQRDQNPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 100000
  batch_size: 128
  buffer_size: 100000
  exploration_final_eps: 0.18
  exploration_fraction: 0.24
  gamma: 0.995
  gradient_steps: -1
  learning_rate: lin_1.5e-3
  learning_starts: 10000
  target_update_interval: 1
  train_freq: 256
  policy_kwargs: "dict(net_arch=[256, 256], n_quantiles=170)"

CartPole-v1:
  policy: sb3_latent.policies.LatentQRDQNPolicy
  n_timesteps: 50000
  batch_size: 64
  buffer_size: 100000
  exploration_final_eps: 0.04
  exploration_fraction: 0.16
  gamma: 0.99
  gradient_steps: 128
  learning_rate: 0.0023
  learning_starts: 1000
  target_update_interval: 10
  train_freq: 256
  policy_kwargs: "dict(net_arch=[256, 256], n_quantiles=10)"

Acrobot-v1:
  policy: sb3_latent.policies.LatentQRDQNPolicy
  n_timesteps: 100000
  batch_size: 128
  buffer_size: 50000
  exploration_final_eps: 0.1
  exploration_fraction: 0.12
  gamma: 0.99
  gradient_steps: -1
  learning_rate: 0.00063
  learning_starts: 0
  target_update_interval: 250
  train_freq: 4
  policy_kwargs: "dict(net_arch=[256, 256], n_quantiles=25)"

MountainCar-v0:
  policy: sb3_latent.policies.LatentQRDQNPolicy
  n_timesteps: 120000
  batch_size: 128
  buffer_size: 10000
  exploration_final_eps: 0.07
  exploration_fraction: 0.2
  gamma: 0.98
  gradient_steps: 8
  learning_rate: 0.004
  learning_starts: 1000
  target_update_interval: 600
  train_freq: 16
  policy_kwargs: "dict(net_arch=[256, 256], n_quantiles=25)"
