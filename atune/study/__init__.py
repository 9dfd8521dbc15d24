"""The handle, the live trial, the worker loop and fail-over."""
