"""Calls to addresses that tenants have typed."""
