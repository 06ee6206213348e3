"""The methods that the ELLA paper compares with. They have `fit`, and predict as `ELLA` does."""

from .gomtl import GOMTL
from .omtl import OMTL
from .stl import STL

__all__ = ["GOMTL", "OMTL", "STL"]
