"""Servers that speak each provider's protocol on loopback, and a slow link to put in front of them.

The real SDKs talk to these, so a test proves how the SDK and sandboxmount behave, not how the live
service does. Where a provider publishes nothing, a stand-in picks the answer that is harder on a
client and marks the place GUESS. Never rely on a GUESS: the product must work either way.

A stand-in's paths are its own process's paths, and its commands are real processes. Start one only
through `tests.harness.sandboxes`, which puts it in a jail.
"""
