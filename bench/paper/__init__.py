"""The experiments of Ruvolo and Eaton (2013), rerun: `python -m bench.paper`."""
