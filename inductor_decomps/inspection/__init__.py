"""Shows what the plugin did with a function: `inspect`, its report, and the command line."""
