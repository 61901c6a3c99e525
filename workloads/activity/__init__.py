"""How busy allocated GPUs really are, and the rule for those that stay idle."""
