# SB3's own settings, for environments that RL Zoo has no entry for.
default:
  policy: MlpPolicy
  n_timesteps: 150000
