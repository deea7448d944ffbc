"""RL Zoo hyperparameters for the agents of history.py, with the observer."""

from sensor_settings import build_hyperparams

hyperparams = build_hyperparams(observer=True)
