"""What happens between the queue and the end: passes, attempts, the watcher and the sweep."""
