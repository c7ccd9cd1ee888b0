"""The classes behind `tensor_encoding`, which run a tree at once on numpy arrays."""
