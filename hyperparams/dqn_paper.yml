# The settings of Er and Dogan. docs/paper.md lists what the paper leaves open, and where SB3 differs.

LunarLander-v3:
  policy: sb3_latent.policies.LatentDQNPolicy
  env_wrapper:
    - sb3_latent.GaussianNoiseWrapper: {std: 0.01, clip: false}
  n_timesteps: 500000
  # From the paper
  gamma: 0.99
  learning_rate: 0.0005
  batch_size: 64
  tau: 0.001
  max_grad_norm: .inf
  # Assumed
  buffer_size: 100000
  learning_starts: 64
  train_freq: 4
  gradient_steps: 1
  target_update_interval: 4  # one soft update for each gradient step
  exploration_final_eps: 0.01
  callback:
    - sb3_latent.callbacks.EpisodeEpsilonDecay: {decay: 0.995}
  # The limits are the paper's Table 1.
  policy_kwargs:
    net_arch: [64, 64]
    features_extractor_kwargs:
      encoder: paper
      latent_dim: 4
      limits:
        - [-90, -90, -5, -5, -3.14, -5, 0, 0]
        - [90, 90, 5, 5, 3.14, 5, 1, 1]
