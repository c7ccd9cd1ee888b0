"""Keeping the workers of one run in agreement, in step, and in one snapshot."""
