"""The table of cases, in a file for each kind of unit, and `check_layer` for a user's own."""
