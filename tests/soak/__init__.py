"""The long runs behind `make soak`: the model test at length, and many clients at once."""
