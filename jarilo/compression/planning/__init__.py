"""A tree of stages planned on a device, as launches around one message."""
