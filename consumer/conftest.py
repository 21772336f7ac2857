"""Doctests import every module, and one of them needs an extra."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("litellm") else ["driftweir/integrations/litellm/hooks.py"]
