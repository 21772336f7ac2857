"""Detectors, policies and incidents. No I/O and no clock: times are arguments."""
