"""One mount's life, and the control socket."""
