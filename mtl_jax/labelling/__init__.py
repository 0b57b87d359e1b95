"""Help with labelling: which labels are likely wrong, and which rows to label next."""
