"""Following a run while it trains, for `jarilo report` and for TensorBoard."""
