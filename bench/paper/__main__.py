import os

if __name__ == "__main__":
    # BLAS reads these once, when NumPy loads.
    for library in ("OPENBLAS", "OMP", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"

    from .cli import main

    main()
