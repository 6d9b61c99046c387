# The start of every snippet. All of them must suit both dash with coreutils, and BusyBox.
# Arguments are NAME=VALUE. A reply ends with a verdict on a line of its own: "ok ..." or "failed REASON".

export LC_ALL=C
newline='
'
set -f
umask 077

# The names are ours, and the values are never evaluated.
for argument; do
    eval "${argument%%=*}=\${argument#*=}"
done

say() {
    printf '\n%s\n' "$*"
    exit 0
}

fail() {
    say failed "$1"
}

# Run a command that is silent on success. If it fails, `reason` is strerror's text from its `output`.
try() {
    output=$("$@" 2>&1) && return
    take_reason "$output"
    return 1
}

take_reason() {
    reason=${1##*: }
    reason=${reason%%"$newline"*}
}

must() {
    try "$@" || fail "$reason"
}

# Describes $1 in `kind` (file, directory, symlink, other or missing), `bits`, `size`, `inode`, `allocated` and
# `microseconds` (its mtime). `stat_line` is what the client is told.
lstat() {
    kind=missing stat_line=
    if ! description=$(stat -c '%f %s %u %g %Y %i %b %y' "$1" 2>&1); then
        take_reason "$description"
        return 1
    fi
    set -- $description
    nanoseconds=${9#*.}
    bits=$((0x$1)) size=$2 inode=$6 allocated=$(($7 * 512))
    microseconds=$(($5 * 1000000 + 1${nanoseconds%???} - 1000000))
    stat_line="$1 $2 $3 $4 $5 $nanoseconds"
    case $1 in
    8*) kind=file ;;
    4*) kind=directory ;;
    a*) kind=symlink ;;
    *) kind=other ;;
    esac
}

# As `lstat`, but any error other than absence ends the snippet.
lstat_or_fail() {
    lstat "$1" && return
    [ "$reason" = 'No such file or directory' ] || fail "$reason"
    return 1
}

require_file() {
    case $kind in
    missing) fail 'No such file or directory' ;;
    directory) fail 'Is a directory' ;;
    symlink) fail 'Too many levels of symbolic links' ;;
    other) fail 'Invalid argument' ;;
    esac
}

is_own_directory() {
    [ -d "$1" ] && [ -O "$1" ] && ! [ -L "$1" ]
}

# Whether the staging directory and its parent are ours, after making them if need be.
prepare_staging() {
    for level in "${staging%/*}" "$staging"; do
        [ -d "$level" ] || mkdir "$level" 2>/dev/null
        is_own_directory "$level" || return
    done
}

make_staging_private() {
    chmod 00700 "${staging%/*}" "$staging" 2>/dev/null
}

remove_staged() {
    [ -z "$*" ] || (cd "$staging" && rm -f -- $*) 2>/dev/null
}
