"""Watches over HTTP. `empress.live` finds the events; this only carries them."""
