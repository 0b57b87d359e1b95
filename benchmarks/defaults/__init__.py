"""`train` and `auto` with no options on unlike data sets, beside spaCy, SetFit and scikit-learn."""
