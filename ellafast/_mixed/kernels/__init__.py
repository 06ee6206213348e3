"""The self-tuning model, one task at a time: θ = m + Ls + ε, with s ~ N(0, I) and ε ~ N(0, τ diag ψ)."""
