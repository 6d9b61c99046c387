"""The outbox and its journal. The `test_real_*` files need a provider, a disk or a daemon. The rest run in memory."""
