"""Real inotify events on a real mount."""
