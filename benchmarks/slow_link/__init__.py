"""Jarilo beside PyTorch DDP, on two ranks joined by a slow link."""
