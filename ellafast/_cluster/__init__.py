"""The two sides of `ellafast.dask`."""
