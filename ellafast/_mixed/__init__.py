"""The learned state behind `ELLARegressor` and `ELLAClassifier`. It needs no scikit-learn."""
