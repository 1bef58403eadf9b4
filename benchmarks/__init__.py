"""Speed as a ratio to a peer, measured in one run. See docs/performance.md."""
