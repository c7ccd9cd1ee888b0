"""Veles' lists of layers, with its meanings and defaults."""
