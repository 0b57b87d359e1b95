"""For whoever has a GPU: `python -m benchmarks.gpu`."""
