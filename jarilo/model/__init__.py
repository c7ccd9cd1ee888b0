"""A net with its inputs, outputs and weights. It predicts and saves, and knows nothing of runs."""
