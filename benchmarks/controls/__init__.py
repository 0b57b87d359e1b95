"""Studies in which each method has a matched control, and each contrast is named beforehand."""
