# Takes path.

must stat -f -c '%S %b %f %a %c %d' "$path"
say ok "$output"
