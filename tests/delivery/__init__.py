"""The outbox and its journal: what becomes of a change when something goes wrong on its way."""
