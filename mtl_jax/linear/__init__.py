"""Fits `frozen`, `tfidf` and `tfidf-pooled`: fixed features, and a convex solver in place of the loop."""
