# Takes path. Prints what its user may do with it, as the bits of access(2).

allowed=0
[ ! -r "$path" ] || allowed=$((allowed + 4))
[ ! -w "$path" ] || allowed=$((allowed + 2))
[ ! -x "$path" ] || allowed=$((allowed + 1))
say ok "$allowed"
