# Takes path. Prints its inode number, and its time of birth in whatever form this stat has, if it has one.

must stat -c '%i %w' "$path"
say ok "$output"
