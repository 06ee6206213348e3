"""Scores taken apart by the columns of X."""
