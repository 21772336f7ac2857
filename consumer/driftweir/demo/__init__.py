"""The parts of ``driftweir demo``: a simulated router, the real client and the real service."""
