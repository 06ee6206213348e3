import os
from pathlib import Path

# Before NumPy loads: the tests run in parallel, and spinning BLAS threads would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # LightGBM takes its threads from n_jobs
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """The real task sets. Without them a test skips, except where ELLAFAST_REQUIRE_DATA is set."""
    folder = Path(os.environ.get("ELLAFAST_DATA") or "no data")
    if not (folder / "school.mat").is_file():
        reason = "real data: set ELLAFAST_DATA to a folder with landminedata.mat and school.mat"
        (pytest.fail if os.environ.get("ELLAFAST_REQUIRE_DATA") else pytest.skip)(reason)
    return folder
