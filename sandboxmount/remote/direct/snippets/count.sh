# Takes path and limit. Counts terminators, since a name may hold newlines.

say ok $({ find "$path" -type d -print0 | tr -cd '\000' | head -c "$limit" | wc -c; } 2>/dev/null)
