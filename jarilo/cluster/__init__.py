"""Ranks and their collectives, on MPI. It knows nothing of units."""
