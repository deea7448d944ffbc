"""What pretraining learns from: bounds, rollouts and logs."""
