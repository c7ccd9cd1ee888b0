"""Training on the CPU against PyTorch: speed, memory, start-up, and a slow link."""
