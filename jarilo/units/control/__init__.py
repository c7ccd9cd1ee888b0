"""The units that follow a run: they score it, show it, save it and end it."""
