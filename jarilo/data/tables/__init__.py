"""Tables in CSV files: from text to cells, from cells to a net's inputs, and back to text."""
