"""Trees of relays, which carry watches to many subscribers so that the source serves only a few."""
