"""What a stage's kernels work on: segments of values, and its place in a message."""
