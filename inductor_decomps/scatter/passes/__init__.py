"""One file for each rewrite. `indices` and `expansions` hold what several of them use."""
