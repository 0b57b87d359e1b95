"""Reads the folders of earlier releases as if they were today's. Nothing on disk is changed.

Format 1 stacked its arrays by kind of task. Formats 1 and 2 had other defaults, read some files in other
ways, had no codes for their warnings, and kept no record of the texts that they had seen.
"""
