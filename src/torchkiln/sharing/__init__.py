"""More machines: sccache's shared caches and sccache-dist, set up from two variables and watched."""
