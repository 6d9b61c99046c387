# Takes path, offset and length. Prints the bytes, and the file's state before and after reading them.

lstat "$path" || fail "$reason"
require_file
before=$stat_line

copy_range() {
    dd if="$path" skip="$offset" bs="$length" count=1 iflag=skip_bytes,fullblock status=none >&3
}

exec 3>&1
[ "$length" = 0 ] || must copy_range
lstat "$path" || fail "$reason"
say ok "$before,$stat_line"
