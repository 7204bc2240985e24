"""Speed and memory targets, with peers measured in the same run. Linux only."""
