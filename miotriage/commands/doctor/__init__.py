"""`doctor`: checks the installation, and that the device detects faults and mismatches."""
