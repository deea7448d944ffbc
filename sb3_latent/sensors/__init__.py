"""Gymnasium wrappers that add sensor noise, sensor faults and a history of readings."""
