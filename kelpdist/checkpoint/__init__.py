"""What is stored on disk: weights, models and checkpoints."""
