"""Before a kernel first runs on a kind of GPU, it is compared with eager there. Each family brings its own checks."""
