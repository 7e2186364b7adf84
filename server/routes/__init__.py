"""HTTP routes: each file holds one route or a few of a kind, with its wire format."""
