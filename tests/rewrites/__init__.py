"""Each rewrite on a small graph: the nodes that it removes (-), adds or marks (+), and the values that those read.

Results are checked against eager. After an intended change, run with EXPECTTEST_ACCEPT=1.
"""
