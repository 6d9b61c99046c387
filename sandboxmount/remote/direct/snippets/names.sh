# Every change but a write. Also takes destination, target, replaces and keep_destination.

# Makes `path` by the given command, unless an earlier delivery did.
make_new() {
    wanted=$1
    shift
    observe "$path"
    [ -n "$begun" ] && [ $kind = "$wanted" ] && has_our_target && applied_on_base=1 && return
    choose
    [ $kind = missing ] || fail 'File exists'
    note begun make
    must "$@"
    applied_on_base=1
}

# The dot keeps a target's final newlines.
has_our_target() {
    [ $kind != symlink ] || [ "$(readlink -n "$path" && echo .)" = "$target." ]
}

# Through the umask, because `mkdir -m` may clear an inherited setgid bit.
make_directory() {
    umask "$(printf %o $((~$mode & 0777)))"
    mkdir "$path" || return
    [ $(($mode & 01000)) = 0 ] || chmod +t "$path"
}

do_mkdir() {
    make_new directory make_directory
    succeed_with "$path"
}

do_symlink() {
    make_new symlink ln -sT -- "$target" "$path"
    succeed_with "$path"
}

choose_for_existing() {
    choose
    holds missing && fail 'No such file or directory'
}

remove_by() {
    observe "$path" "$base" "$digest"
    stat_line=
    [ -n "$begun" ] && [ $kind = missing ] && succeed
    # A new file is often given the inode of one just removed, so size and mtime count too.
    [ $kind = directory ] && mark="remove $inode" || mark="remove $inode $size $microseconds"
    # What a killed delivery set out to remove has gone, and this is someone else's work.
    [ -n "$begun" ] && [ "$begun" != remove ] && [ "$begun" != "$mark" ] && succeed
    choose_for_existing
    [ "$1" = rmdir ] && [ $kind != directory ] && fail 'Not a directory'
    keep_if_planned "$path"
    note begun "$mark"
    must "$1" "$path"
    succeed
}

do_unlink() {
    remove_by unlink
}

do_rmdir() {
    remove_by rmdir
}

do_setattr() {
    observe "$path" "$base"
    choose_for_existing
    [ $kind = symlink ] && [ -n "$mode" ] && fail 'Operation not supported'
    set_attributes must
    succeed_with "$path"
}

# Marks a link or rename as begun, with the source's inode, `applied_on_base`, and the source's size and mtime.
note_source() {
    note begun "$source_inode" $applied_on_base "$source_state" "$@"
}

# Takes that mark, and succeeds if the killed delivery gave the source its new name.
succeed_if_named() {
    [ $# -ge 2 ] || return
    lstat "$destination" && [ "$inode" = "$1" ] && succeed_resumed "$@"
    [ "$op" = rename ] || return
    # If the source has left its name, a file there now is someone else's, and must not be moved.
    lstat_or_fail "$path" && [ "$inode" = "$1" ] || succeed_resumed "$@"
}

# `applied_on_base` holds only if nobody has written to the file since, or our next write would replace their work.
succeed_resumed() {
    lstat "$destination" && { [ $kind = directory ] || [ "$size $microseconds" = "$3 $4" ]; } && applied_on_base=$2
    succeed
}

# Takes the same mark, and finishes a move by copying if the destination holds only the start of the source.
resume_copying() {
    [ "$5" = copying ] && lstat "$path" && [ "$size $microseconds" = "$3 $4" ] || return
    lstat "$destination" && [ $kind = file ] || return
    [ "$(md5sum <"$destination")" = "$(head -c "$size" "$path" | md5sum)" ] || return
    source_kind=file source_inode=$1 applied_on_base=$2 source_state="$3 $4"
    move_by_copying
    succeed_with "$destination"
}

do_link() {
    result_path=$destination
    succeed_if_named $begun
    observe "$path" "$base"
    choose_for_existing
    source_inode=$inode source_state="$size $microseconds"
    lstat_or_fail "$destination" && fail 'File exists'
    note_source
    must link "$path" "$destination"
    succeed_with "$destination"
}

do_copy() {
    result_path=$destination
    observe "$path"
    choose
    require_file
    try link "$path" "$destination" || duplicate "$path" "$destination"
    succeed_with "$destination"
}

do_rename() {
    result_path=$destination
    succeed_if_named $begun
    resume_copying $begun
    observe "$path" "$base"
    source_kind=$kind source_inode=$inode source_state="$size $microseconds"
    observe "$destination" "$replaces" "$digest" to_
    choose_for_existing
    [ $kind = missing ] || check_replacement
    # mv would copy instead.
    must stat -c %d "${path%/*}/." "${destination%/*}/."
    set -- $output
    [ "$1" = "$2" ] || fail 'Invalid cross-device link'
    keep_if_planned "$destination"
    holds to_file && predecessor=$destination || predecessor=$moved_to
    holds file && inherit_if_planned "$predecessor" 2>/dev/null
    exclude_if_copy "$destination"
    note_source
    move
    succeed_with "$destination"
}

# mv words these refusals in its own way.
check_replacement() {
    [ -z "$keep_destination" ] || fail 'File exists'
    [ $kind = $source_kind ] && [ "$inode" = "$source_inode" ] && succeed
    [ $source_kind = directory ] && [ $kind != directory ] && fail 'Not a directory'
    [ $source_kind != directory ] && [ $kind = directory ] && fail 'Is a directory'
}

move() {
    [ -n "$keep_destination" ] && flags=-nT || flags=-fT
    if try mv $flags "$path" "$destination"; then
        # `mv -n` is silent when it declines.
        [ $flags = -nT ] && lstat "$path" && [ "$inode" = "$source_inode" ] && fail 'File exists'
        return
    fi
    case $output in
    *"' is a directory" | *' are the same file') remove_then_move ;;
    *': Function not implemented' | *' supported') move_by_copying ;;
    *': Operation not permitted')
        [ -k "${path%/*}/." ] || [ -k "${destination%/*}/." ] && fail "$reason"
        move_by_copying
        ;;
    *) fail "$reason" ;;
    esac
}

# BusyBox's mv replaces neither an empty directory nor a link to a directory. GNU's keeps a link off its own target.
remove_then_move() {
    [ -w "${path%/*}/." ] || fail 'Permission denied'
    case $kind in
    directory) must rmdir "$destination" ;;
    *) must unlink "$destination" ;;
    esac
    must mv $flags "$path" "$destination"
}

copy_source() {
    cat "$path" >"$destination"
}

# For filesystems that cannot rename, such as volumes, so that an editor's save still works.
move_by_copying() {
    [ $source_kind = file ] || fail 'Invalid cross-device link'
    [ $kind = missing ] || [ $kind = file ] || fail 'Invalid cross-device link'
    lstat "$path"
    note_source copying
    must copy_source
    try chmod "$(printf %o $((bits & 07777)))" "$destination"
    must unlink "$path"
}

deliver
