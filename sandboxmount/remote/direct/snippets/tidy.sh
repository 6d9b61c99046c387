# Takes staging and forget.

if is_own_directory "${staging%/*}" && is_own_directory "$staging"; then
    remove_staged "$forget"
    set +f
    rm -f "$staging"/*.*
    rmdir "$staging"
fi 2>/dev/null
say ok
