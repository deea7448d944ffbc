# SB3's own settings under VecNormalize.
default:
  policy: MlpPolicy
  n_timesteps: 150000
  normalize: true
