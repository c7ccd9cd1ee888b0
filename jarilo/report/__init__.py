"""What a run notes about itself, and the HTML page that is made from those notes alone."""
