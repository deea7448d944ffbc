"""RL Zoo hyperparameters for the baseline: a window of readings and actions under VecNormalize."""

from sensor_settings import build_hyperparams

hyperparams = build_hyperparams(observer=False)
