"""What happened, told to scripts, webhooks and people."""
