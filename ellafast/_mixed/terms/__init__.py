"""The parts of a score beside the tasks' own effects. A task sees them as an offset."""
