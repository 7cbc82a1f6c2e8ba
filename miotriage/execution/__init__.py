"""The job loop: schedules jobs, reruns failures in isolation and records the results."""
