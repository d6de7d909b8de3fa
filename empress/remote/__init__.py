"""The HTTP service, its client, relays and the web page."""
