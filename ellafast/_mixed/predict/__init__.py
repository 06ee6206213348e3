"""Scores for rows, and for one row. It reads, and never writes."""
