"""The checking process, which `process.run` starts."""

from .process import serve

if __name__ == "__main__":
    serve()
