"""Goal-conditioned reinforcement learning with hindsight, on PyTorch and TensorFlow."""
