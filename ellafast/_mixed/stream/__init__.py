"""Between calibrations: the step, and how its forecasts have fared."""
