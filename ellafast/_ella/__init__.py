"""The learned state behind `ELLA`, and the calls into its kernels."""
