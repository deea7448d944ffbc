"""Pretraining in rounds on one plant: episodes, a new fit, and training in the surrogate."""
