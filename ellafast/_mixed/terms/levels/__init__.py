"""The term for groupings."""
