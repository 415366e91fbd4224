"""The one way to run a function over data sets: on the host or traced, compiled once."""
