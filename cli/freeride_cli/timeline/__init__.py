"""Where each device's recent time went, as a web page and as a trace."""
