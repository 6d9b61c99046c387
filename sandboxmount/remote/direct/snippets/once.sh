# Makes one change at most once. `deliver` runs the function named by `op`, which ends in `succeed` or `fail`.
# Takes op, id, staging, forget, parts, deadline, path, parent, other_parent, base, digest, linked_inode, attributes for
# `set_attributes`, called_at, replaced_path and moved_to, which are a `Save`'s, and the `plan` from rule.py.
#
# The receipt is only ever appended to: "claim PID" by each delivery, "begun MARK" before anything changes,
# and last "done VERDICT". A delivery acts only when those that claimed before it have died.
# The mark describes the file, so that a retry after a kill can tell our own work from someone else's.
# A journal may be replayed on the other remote, so each understands the other's record of success: a line of JSON.

receipt= begun= facts= applied_on_base=0 conflict=0 result_path=$path

deliver() {
    now=$(date +%s.%N)
    printf '%s\n' "$now"
    if [ -n "$staging" ] && prepare_staging; then
        remove_staged "$forget"
        # An upload remakes a vanished directory, open to all.
        [ -z "$parts" ] || make_staging_private
        receipt=$staging/$id
        note claim $$
        await_turn
    else
        staging=
    fi
    is_late && say late
    "do_$op"
}

# The first newline ends a line that was cut short.
note() {
    [ -n "$receipt" ] && printf '\n%s\n' "$*" 2>/dev/null >>"$receipt"
}

await_turn() {
    while read_receipt && [ -n "$other_delivery" ]; do
        is_late && say late
        sleep 0.05 2>/dev/null || sleep 1
        now=$(date +%s.%N)
    done
    # The last other delivery may have finished between our reading its claim and finding it gone.
    read_receipt
}

read_receipt() {
    other_delivery= before_our_claim=1
    [ -f "$receipt" ] || return
    while read -r word rest; do
        case $word in
        claim)
            [ "$rest" = $$ ] && before_our_claim=
            [ -n "$before_our_claim" ] && is_delivering "$rest" && other_delivery=1
            ;;
        begun) begun=$rest ;;
        done) answer "$rest" ;;
        '{"outcome":')
            case $rest in
            '{"error":'*) ;;
            *'"conflict": true'*) answer 'ok 0 1' ;;
            *) answer 'ok 0 0' ;;
            esac
            ;;
        esac
    done <"$receipt"
    return 0
}

# Process ids are reused, above all after a restart.
is_delivering() {
    [ -d /proc/self ] || { kill -0 "$1" 2>/dev/null; return; }
    case $(tr '\000' ' ' 2>/dev/null <"/proc/$1/cmdline") in
    *" id=$id "*) return 0 ;;
    esac
    return 1
}

# BusyBox's date knows no fractions.
is_late() {
    case ${now#*.} in
    [0-9][0-9][0-9]*) fraction=${now#*.} ;;
    *) fraction=000000000 ;;
    esac
    [ $((${now%.*} * 1000 + 1${fraction%??????} - 1000)) -ge "$deadline" ]
}

answer() {
    remove_staged "$parts"
    [ -L "$result_path" ] && readlink -n "$result_path"
    say "$1"
}

# Takes back what a failed change has done so far.
undo() {
    :
}

fail() {
    undo 2>/dev/null
    note done failed "$1"
    answer "failed $1"
}

# The second word is 1 for a conflict copy, and 2 for a copy of what the change replaced. A link adds `identity`.
succeed() {
    [ $conflict = 0 ] && [ -e "$replaced_path" ] && copy_made=2 || copy_made=$conflict
    outcome="$applied_on_base $copy_made $stat_line"
    [ "$op" = link ] && [ -n "$stat_line" ] && identify "$result_path" && outcome="$outcome #$identity"
    for directory in "$parent" "$other_parent"; do
        [ -n "$directory" ] && lstat "$directory/." || stat_line=
        outcome=$outcome,$stat_line
    done
    [ $conflict = 1 ] && flag=', "conflict": true' || flag=
    note done ok "$outcome$newline"'{"outcome": {"stat": null, "based": false'"$flag}}"
    answer "ok $outcome"
}

succeed_with() {
    lstat "$1"
    succeed
}

# Looks at $1, and adds to `facts`. Its base is $2, its digest should be $3, and $4 goes before each fact.
observe() {
    lstat_or_fail "$1" && is_linked_file "$1" && facts="$facts ${4}same"
    facts="$facts $4$kind"
    is_at $2 && facts="$facts ${4}alike" && has_digest "$1" "$3" && facts="$facts ${4}based"
    [ -n "$called_at" ] && [ $kind = file ] && [ "$microseconds" -le "$called_at" ] && facts="$facts ${4}older"
}

# For the file last looked at, $1, sets `link_count` and `identity`. That is its inode number XOR its time of birth in
# nanoseconds, which BusyBox does not give, since a new file may have a removed one's number.
identify() {
    set -- $(stat -c '%h %.9W' "$1" 2>/dev/null)
    link_count=${1:-1} birth=${2%.*}${2#*.}
    case $birth in
    '' | *[!0-9]*) identity=$inode ;;
    *) identity=$(((inode ^ birth) & 0x7fffffffffffffff)) ;;
    esac
}

# A bare number is believed only of a file that is unchanged, or still has another link.
is_linked_file() {
    [ -n "$linked_inode" ] || return 0
    identify "$1"
    if [ "$inode" = "$linked_inode" ]; then
        [ "$link_count" -gt 1 ] || is_at $base
    else
        [ "$identity" = "$linked_inode" ]
    fi
}

# True also if there is no telling.
has_digest() {
    [ -n "$2" ] && [ $kind = file ] && sum=$(md5sum 2>/dev/null <"$1") || return 0
    [ "${sum%% *}" = "$2" ]
}

# Whether the file last looked at has a version: a size, and the earliest and latest mtime in microseconds.
is_at() {
    [ -n "$1" ] && [ $kind != missing ] || return
    [ $kind = directory ] && return
    [ "$size" = "$1" ] && [ "$microseconds" -ge "$2" ] && [ "$microseconds" -le "$3" ]
}

holds() {
    case "$facts " in
    *" ${1#!} "*) [ "$1" = "${1#!}" ] ;;
    *) [ "$1" != "${1#!}" ] ;;
    esac
}

# Finds the first clause of the plan that the facts meet, and sets `steps`. A refusal ends the snippet.
choose() {
    for clause in $plan; do
        IFS=,
        set -- $clause
        unset IFS
        steps=$1
        shift
        for fact; do holds "$fact" || continue 2; done
        break
    done
    case $steps in
    ESTALE) fail 'Stale file handle' ;;
    EEXIST) fail 'File exists' ;;
    ENOENT) fail 'No such file or directory' ;;
    nothing) succeed ;;
    esac
    holds based && applied_on_base=1
}

is_planned() {
    case +$steps+ in
    *+$1+*) return 0 ;;
    esac
    return 1
}

# Takes the path of the file last looked at, which the change is about to destroy.
keep_if_planned() {
    is_planned keep && [ $kind = file ] || return
    exclude_if_copy "$replaced_path"
    duplicate "$1" "$replaced_path"
}

# For the file last looked at, $1. A copy has no ACL, so the group bits of a file with one would admit the whole group.
mode_for_copy() {
    case $(ls -ld "$1" 2>/dev/null) in
    ??????????+*) printf %05o $((bits & 0707)) ;;
    *) printf %05o $((bits & 0777)) ;;
    esac
}

# Gives `path` the ACL of $1. It keeps the mode that its program gave it. BusyBox knows nothing of ACLs.
inherit_if_planned() {
    is_planned inherit || return
    case $(ls -ld "$1") in
    ??????????+*)
        own_mode=$(stat -c %a "$path") && cp --attributes-only --preserve=mode "$1" "$path" &&
            chmod "$own_mode" "$path"
        ;;
    esac
}

# Copies the file last looked at, $1, to $2, whole or not at all. A killed delivery may have begun it.
duplicate() {
    rm -f "$2" 2>/dev/null
    try copy_bytes "$1" "$2" || { rm -f "$2" 2>/dev/null; fail "$reason"; }
    try chmod "$(mode_for_copy "$1")" "$2"
    try touch -r "$1" "$2"
}

copy_bytes() {
    set -C
    cat "$1" >"$2"
}

# Runs each command through $1. chown comes first because it clears setuid bits.
set_attributes() {
    [ -z "$owners" ] || $1 chown -h "$owners" "$result_path"
    [ -z "$mode" ] || $1 chmod "$mode" "$result_path"
    [ -z "$touches" ] || $1 touch -c -h "$result_path"
    [ -z "$atime" ] || $1 set_time -a "$atime" "$atime_seconds"
    [ -z "$mtime" ] || $1 set_time -m "$mtime" "$mtime_seconds"
}

# BusyBox's touch takes only whole seconds.
set_time() {
    touch -c -h "$1" -d "@$2" "$result_path" 2>/dev/null || touch -c -h "$1" -d "@$3" "$result_path"
}
