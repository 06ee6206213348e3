"""The term for boosted trees."""
