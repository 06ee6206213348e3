"""What the baselines need beyond the shared kernels. Task t owns the stored rows `starts[t]` to `starts[t + 1]`."""
