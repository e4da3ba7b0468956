"""What a network is trained to do. Each objective draws its own batches, and returns a loss."""
