"""The mount beside a local directory: the same calls must give the same results, errnos and contents."""
