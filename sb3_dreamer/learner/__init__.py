"""One update: optimisers, compilation, CUDA graphs, precision and attached modules."""
