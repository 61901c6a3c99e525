"""What all pages share: the navigation, and the error pages. This package may import any app."""
