"""Learning the scaling, the fences and the prior from all tasks. It makes a new model."""
