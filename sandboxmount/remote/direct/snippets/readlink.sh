# Takes path.

readlink -n "$path" 2>/dev/null
say ok
