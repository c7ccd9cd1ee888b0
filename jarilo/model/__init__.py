"""A model: its graph of layers, parameters and encoding, and its derived backward graph."""
