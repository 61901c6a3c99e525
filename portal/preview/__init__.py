"""Shows whom a change hits before it is saved. It makes the change, compares before and after, and rolls it back."""
