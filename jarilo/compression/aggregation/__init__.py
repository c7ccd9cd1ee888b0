"""The sum of workers' gradients under a feedback rule. aggregator.py has the map."""
