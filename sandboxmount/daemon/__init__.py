"""One mount's life, and the way that commands reach it.

    preflight -> launch -> connect -> life (mount, serve, drain) <- server <- socket <- client

A command that only talks to a running mount must start fast, so `client`, `directories`, `errors`,
`mount_table`, `protocol`, `source` and `text` import neither trio nor a lower layer.
"""
