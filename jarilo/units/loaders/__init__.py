"""The units that serve minibatches."""
