"""Text in, text out: what the routes and the commands share. It knows no HTTP and imports no torch."""
