# The extractor on the tank. normalized_sac.yml differs only in `normalize`.
default:
  policy: MlpPolicy
  n_timesteps: 3000
  batch_size: 128
  buffer_size: 3000
  ent_coef: auto_0.2
  gamma: 0.9
  learning_rate: 0.003
  tau: 0.05
  policy_kwargs: "dict(net_arch=[64, 64])"
