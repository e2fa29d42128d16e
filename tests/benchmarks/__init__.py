"""The benchmarks that `make bench` runs. pytest does not collect them."""
