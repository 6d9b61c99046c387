# Has git ignore our copies, which may hold what an ignored file held. tests/remote/test_excludes.py has the rule.

# Call this before the file $1 is made. It never fails, and sets no variable.
exclude_if_copy() {
    case ${1##*/} in
    *.conflict-2*Z | *.replaced-2*Z) (find_common_directory "${1%/*}" && add_patterns) >/dev/null 2>&1 ;;
    esac
    return 0
}

# Sets `git`.
find_common_directory() {
    case $1/ in
    */.git/*) return 1 ;;
    esac
    git=$1/.git
    [ -f "$git" ] && follow_pointer "$1" "$git"
    if [ -e "$git/HEAD" ] || [ -L "$git/HEAD" ]; then
        [ ! -f "$git/commondir" ] || follow_pointer "$git" "$git/commondir"
    else
        [ -n "$1" ] && find_common_directory "${1%/*}"
    fi
}

# Takes the directory that a relative path starts from, and the file that holds the path.
follow_pointer() {
    git=$(head -n 1 "$2" | tr -d '\r')
    git=${git#gitdir: }
    case $git in
    /*) ;;
    *) git=$1/$git ;;
    esac
}

add_patterns() {
    umask 022
    mkdir "$git/info"
    file=$git/info/exclude missing=
    [ -f "$file" ] || [ ! -e "$file" ] || return
    for pattern in '*.conflict-2*Z' '*.replaced-2*Z'; do
        grep -qxF "$pattern" "$file" || missing=$missing$pattern$newline
    done
    # The last line may have no end.
    [ -z "$missing" ] || printf '\n%s' "$missing" >>"$file"
}
