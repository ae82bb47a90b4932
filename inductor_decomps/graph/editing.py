# TRANSITION: goes once every family imports from builder.py and nodes.py.
from .builder import Builder  # noqa: F401
from .nodes import *  # noqa: F403
