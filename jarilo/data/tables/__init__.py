"""Tables: from a file or a frame to typed columns, from those to a net's inputs, and back."""
