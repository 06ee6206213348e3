"""Lifelong learning in microseconds per task."""

from .ella import ELLA

__version__ = "0.1.0"
__all__ = ["ELLA"]
