"""The private parts of things that are done with a model."""
