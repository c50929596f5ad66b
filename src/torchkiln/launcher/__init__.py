"""Stands between ninja and sccache on Linux. It starts once for each file, so it imports next to nothing."""
