"""What only logs have: headers, requests, messages, levels, stack traces and container wrappers."""
