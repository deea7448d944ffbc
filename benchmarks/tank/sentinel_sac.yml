# sac.yml with one reading of 9999 early in training.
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
  env_wrapper: sentinel.SentinelReading
