"""The only code that patches torch. With `codegen/`, it is the only code that names anything private in it."""
