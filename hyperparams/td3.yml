# td3: RL Zoo's figures (https://github.com/DLR-RM/rl-baselines3-zoo, MIT) with the latent policy.
# An entry has our own settings only where its comment says so.

# Our settings of sac.yml, for any task without an entry of its own. Not measured with this algorithm.
default:
  policy: sb3_latent.policies.LatentTD3Policy
  n_timesteps: 1000000
  batch_size: 128
  noise_std: 0.2
  noise_type: normal
  train_freq: 1
  gradient_steps: 2
  learning_rate: 0.002
  tau: 0.03
  policy_kwargs: "dict(net_arch=[128, 128])"

LunarLanderContinuous-v3:
  policy: sb3_latent.policies.LatentTD3Policy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 300000
  buffer_size: 200000
  gamma: 0.98
  gradient_steps: 1
  learning_rate: 0.001
  learning_starts: 10000
  noise_std: 0.1
  noise_type: normal
  train_freq: 1
  policy_kwargs: "dict(net_arch=[400, 300])"

MountainCarContinuous-v0:
  policy: sb3_latent.policies.LatentTD3Policy
  n_timesteps: 300000
  batch_size: 256
  gradient_steps: 1
  learning_rate: 0.001
  noise_std: 0.5
  noise_type: ornstein-uhlenbeck
  train_freq: 1
  policy_kwargs: "dict(net_arch=[400, 300])"

Pendulum-v1:
  policy: sb3_latent.policies.LatentTD3Policy
  n_timesteps: 20000
  buffer_size: 200000
  gamma: 0.98
  gradient_steps: 1
  learning_rate: 0.001
  learning_starts: 10000
  noise_std: 0.1
  noise_type: normal
  train_freq: 1
  policy_kwargs: "dict(net_arch=[400, 300])"
