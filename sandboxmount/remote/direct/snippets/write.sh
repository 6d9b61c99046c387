# Applies a write, as its plan says.
# Also takes create, append, whole, keep, length, final_size and conflict_path.
# The bytes are `data`, in base64, or else the staged `parts`, whose sizes should be `lengths`.
# `layout` places them: for each piece, a gap to skip, a block size and a count. With no layout they are the whole file.
# When parts, lengths and layout are too long to be arguments, they are the lines of the staged file `manifest`.

made= lent= consume= interrupted=

undo() {
    [ -z "$lent" ] || chmod "u-$lent" "$result_path"
    [ -z "$made" ] || rm -f "$result_path"
}

do_write() {
    check_parts
    case $begun in
    append*) resume_append ${begun#append} ;;
    conflict*) resume_conflict ${begun#conflict} ;;
    replace*) resume_replace ${begun#replace} ;;
    esac
    follow_plan
    # Someone made the file between our lstat and our own creation of it.
    follow_plan
    fail 'File exists'
}

check_parts() {
    [ -n "$parts" ] || return
    [ -n "$staging" ] && cd "$staging" || say lost
    if [ -n "$manifest" ]; then
        [ -f "$manifest" ] && { read -r listed && read -r lengths && read -r layout; } <"$manifest" || say lost
    else
        listed=$parts
    fi
    sources=$listed parts="$listed $manifest"
    [ -z "$sources" ] || [ "$(echo $(stat -c %s -- $sources 2>&1))" = "$lengths" ] || say lost
}

# Takes the mark: `applied_on_base`, when the write began and, unless it made the file, its inode, size and mtime.
# The retry may come days later, so it returns without writing if the file may hold someone else's work.
resume_replace() {
    interrupted=interrupted
    lstat_or_fail "$path" && [ $kind = file ] && [ "$inode" = "${3:-$inode}" ] || return
    if [ "$size $microseconds" = "$4 $5" ]; then
        :
    elif [ -n "$whole" ]; then
        is_partly_written "$path" "$2" || return
    else
        is_partly_patched "$2" "$4" || return
    fi
    applied_on_base=$1
    put_contents
}

# Takes when the copy was begun. A copy that someone has edited since stays, and the write fails with EEXIST.
resume_conflict() {
    if lstat "$conflict_path" && [ $kind = file ]; then
        if [ -n "$whole" ]; then
            is_partly_written "$conflict_path" "$1"
        else
            was_modified_during "$1" "$size"
        fi && rm -f "$conflict_path"
    fi
    save_conflict
}

# Whether $1, the file last looked at, holds only the start of a whole write that began at $2.
is_partly_written() {
    [ "$size" -le "$final_size" ] || return
    if [ -z "$layout" ] && [ "$size" -le "$length" ] && [ -r "$1" ]; then
        holds_start "$1" 0 "$size"
    else
        was_modified_during "$2" "$length"
    fi
}

# Takes when the patch began, and the size then. The old bytes are gone, so only length and time can be checked.
is_partly_patched() {
    was_modified_during "$1" "$length" || return
    kept=$((${keep:-$2} < $2 ? ${keep:-$2} : $2))
    [ "$size" = "$final_size" ] || [ "$size" = $kept ] || { [ "$size" -gt $kept ] && [ "$size" -lt "$final_size" ]; }
}

# Whether the file last looked at has an mtime that writing $2 bytes from the time $1 could have given it.
was_modified_during() {
    [ -n "$1" ] || return
    seconds=$((microseconds / 1000000))
    [ $seconds = "$mtime_seconds" ] && return
    [ $seconds -ge $(($1 - 1)) ] && [ $seconds -le $(($1 + 5 + $2 / 1048576)) ]
}

# Whether the file $1 has, at the offset $2, the first $3 bytes of the payload.
holds_start() {
    [ "$(tail -c "+$(($2 + 1))" "$1" | head -c "$3" | md5sum)" = "$(payload 2>/dev/null | head -c "$3" | md5sum)" ]
}

follow_plan() {
    facts=" $interrupted"
    observe "$path" "$base" "$digest"
    choose
    is_planned beside && save_conflict
    if [ $kind = missing ]; then
        [ -n "$append" ] && [ -z "$create" ] || applied_on_base=1
        [ -z "$append" ] || require_receipt
        mode=${mode:-00644}
        [ -n "$append" ] || note begun replace 1 "${now%.*}"
        if ! make_file; then
            note begun nothing
            applied_on_base=0
            return
        fi
    elif [ -n "$create" ]; then
        mode= applied_on_base=0
    fi
    [ -n "$append" ] && append_to_file
    keep_if_planned "$path"
    [ -n "$whole" ] && applied_on_base=1
    require_file
    put_contents
}

create_exclusively() {
    umask "$(printf %o $((~$mode & 0177)))"
    set -C
    true >"$result_path"
}

# Creates `result_path`. False if it exists.
make_file() {
    if ! try create_exclusively; then
        [ "$reason" = 'File exists' ] || fail "$reason"
        return 1
    fi
    made=1 kind=file size=0 allocated=0
}

save_conflict() {
    lstat "$path"
    # It may have gone since a killed delivery began the copy.
    [ -n "$whole" ] || [ $kind = file ] || fail 'Stale file handle'
    [ -z "$mode" ] && [ $kind = file ] && mode=$(mode_for_copy "$path")
    mode=${mode:-00644} result_path=$conflict_path conflict=1 applied_on_base=${whole:-0}
    lstat_or_fail "$result_path" && fail 'File exists'
    exclude_if_copy "$result_path"
    note begun conflict "${now%.*}"
    make_file || fail 'File exists'
    if [ -z "$whole" ]; then
        must copy_theirs
        lstat "$result_path"
    fi
    put_contents
}

copy_theirs() {
    cat "$path" >"$result_path"
}

put_contents() {
    if [ -n "$whole" ]; then
        check_room $((length - allocated))
    else
        check_room $((final_size - allocated < length ? final_size - allocated : length))
    fi
    lend_permissions
    [ -n "$made" ] || note begun replace $applied_on_base "${now%.*}" "$inode" "$size" "$microseconds"
    if [ -n "$whole" ] && [ -z "$layout" ]; then
        must write_whole
        [ "$length" = "$final_size" ] || must truncate -c -s "$final_size" "$result_path"
    else
        [ -z "$keep" ] || [ "$keep" -ge "$size" ] || must truncate -c -s "$keep" "$result_path"
        [ -z "$layout" ] || must_pipeline patch_in
        must truncate -c -s "$final_size" "$result_path"
    fi
    finish_write "$final_size"
}

require_receipt() {
    [ -n "$receipt" ] || fail 'Read-only file system'
    must extend_receipt "$@"
}

# Unlike the shell's own printf, cat says why it could not write.
extend_receipt() {
    printf '%s\n' "$*" | cat >>"$receipt"
}

append_to_file() {
    require_file
    check_room "$length"
    require_receipt begun append "$size"
    append_from "$size" 0
}

# Takes where the append began. Whatever of our bytes is there already is not added again.
# `applied_on_base` stays 0, since others have had time to write.
resume_append() {
    lstat_or_fail "$path" && [ $kind = file ] && [ "$size" -gt "$1" ] || return
    landed=$((size - $1 < length ? size - $1 : length))
    holds_start "$path" "$1" $landed || find_cut "$1"
    append_from "$1" $landed
}

# Someone has appended since. Lowers `landed` to what is ours, as `_landed` in the batch script's appends.py does.
find_cut() {
    too_many=$landed landed=0
    while middle=$(((landed + too_many) / 2)) && [ $middle -gt $landed ]; do
        holds_start "$path" "$1" $middle && landed=$middle || too_many=$middle
    done
    past_page=$((($1 + landed) % 4096))
    landed=$((past_page < 256 ? landed - past_page : landed < 256 ? 0 : landed))
    [ $landed -gt 0 ] || landed=0
}

append_from() {
    lend_permissions
    must_pipeline append_rest "$2"
    finish_write $(($1 + length))
}

# One write() for each megabyte, so that a small append is never interleaved with another's.
append_rest() {
    payload | tail -c "+$(($1 + 1))" | dd bs=1048576 iflag=fullblock status=none >>"$result_path"
}

write_whole() {
    payload >"$result_path"
}

patch_in() {
    set -- $layout
    payload | while [ $# -gt 0 ]; do
        dd seek="$1" bs="$2" count="$3" iflag=fullblock oflag=seek_bytes conv=notrunc status=none || exit
        shift 3
    done 1<>"$result_path"
}

# For pipelines, whose status tells only of their last command.
must_pipeline() {
    must "$@"
    [ -z "$output" ] || { take_reason "$output" && fail "$reason"; }
}

payload() {
    if [ -z "$parts" ] || [ -z "$sources" ]; then
        printf %s "$data" | base64 -d
    elif [ -z "$consume" ]; then
        cat -- $sources
    else
        for source in $sources; do
            cat -- "$source" && rm -f -- "$source" || return
        done
    fi
}

# Fails unless $1 more bytes fit, before the old contents are touched.
check_room() {
    [ "$1" -gt 0 ] && try stat -f -c '%S %b %f %a' "$result_path" || return
    set -- "$1" $output
    # Some filesystems report no size, and root may use the reserve.
    [ "$3" = 0 ] || [ "$1" -le $(($2 * $5)) ] && return
    [ "$1" -le $(($2 * $4)) ] && [ "$(id -u)" = 0 ] && return
    # Parts on the same disk give back their room as they are copied.
    if [ -n "$lengths" ] && [ "${lengths%% *}" -le $(($2 * $5)) ]; then
        set -- $(stat -c %d "$staging" "$result_path")
        [ "$1" = "$2" ] && consume=1 && return
    fi
    fail 'No space left on device'
}

# Adds the owner's missing permissions until `undo`. They were checked at open, and the mode may have changed since.
lend_permissions() {
    [ -O "$result_path" ] || return
    [ -r "$result_path" ] || [ $((bits & 0400)) != 0 ] || lent=r
    [ -w "$result_path" ] || [ $((bits & 0200)) != 0 ] || lent=${lent}w
    [ -z "$lent" ] || try chmod "u+$lent" "$result_path" || lent=
}

# Takes the size that the file has unless someone else is writing too.
finish_write() {
    [ -n "$made" ] || parent=
    made=
    undo 2>/dev/null
    set_attributes try
    inherit_if_planned "$moved_to" 2>/dev/null
    lstat "$result_path" && [ "$size" = "$1" ] || applied_on_base=0
    succeed
}

deliver
