"""The machine: its devices, hosts and folders, settings of the process, and atomic writes."""
