"""A = UΣUᵀ, kept up to date under rank-one changes at O(N²) each (Yu 1991; Gu and Eisenstat 1994).

`vectors` holds one eigenvector a row, in no particular order, and `values` follows its rows.
"""
