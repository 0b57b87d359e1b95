"""The HTML report of a run or a study, and its tables as files."""
