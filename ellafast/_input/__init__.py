"""From what a user passes to checked arrays."""
