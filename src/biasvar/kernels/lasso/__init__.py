"""The lasso and elastic net: coordinate descent, on moments or on working sets of columns."""
