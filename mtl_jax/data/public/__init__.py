"""Public data sets: downloads and TensorFlow Datasets builders."""
