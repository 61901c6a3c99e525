"""What lies behind `turnwell.Client`."""
