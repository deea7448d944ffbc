# sac.yml with one reading of 9999 early in training.
default:
  policy: MlpPolicy
  n_timesteps: 3000
  batch_size: 128
  buffer_size: 3000
  ent_coef: auto_0.1
  gradient_steps: 2
  learning_rate: 0.002
  tau: 0.03
  policy_kwargs: "dict(net_arch=[128, 128])"
  env_wrapper: sentinel.SentinelReading
