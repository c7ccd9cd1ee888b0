"""Wiring the loop of units that trains a model, and checking a loop that is wired by hand."""
