"""The only code that patches torch or asks for its version."""
