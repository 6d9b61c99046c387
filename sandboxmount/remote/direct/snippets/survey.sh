# Takes root and owner. Prints what there is to know about the sandbox, with a NUL after each field.

now=$(date +%s.%N)
for tool in base64 cat chmod chown date dd head id link ln md5sum mkdir mv readlink rm rmdir stat tail touch \
    truncate unlink; do
    command -v "$tool" >/dev/null || say unfit
done
dd iflag=fullblock,skip_bytes oflag=seek_bytes status=none count=0 </dev/null >/dev/null 2>&1 || say unfit
try mv -T '' ''
[ "$reason" = 'No such file or directory' ] || say unfit

lstat "$root/." || fail "$reason"
cd -P "$root" || fail 'Permission denied'

sweep() {
    set +f
    rm -f "$staging"/*.*
    set -f
    # Parts have a dot in their names, and receipts do not.
    find "${staging%/*}" -mindepth 1 -maxdepth 1 -type d -empty -mmin +1440 ! -name "$owner" -exec rmdir {} +
    find "${staging%/*}" -mindepth 2 -maxdepth 2 -type f ! -path "*/$owner/*" \
        \( -mtime +29 -o -name '*.*' -mmin +1440 \) -exec rm -f {} +
}

uid=$(id -u)
for place in "${TMPDIR%/}" /tmp /var/tmp /dev/shm; do
    staging=$place/sandboxmount-$uid/$owner
    if [ "${place#/}" != "$place" ] && prepare_staging && make_staging_private; then
        sweep 2>/dev/null
        lstat "$staging"
        break
    fi
    staging=
done

printf '%s\0' "$now" "$PWD" "$staging" "$uid $(id -g) $(id -G 2>/dev/null)"
for table in /etc/passwd /etc/group; do
    head -c 1048576 "$table" 2>/dev/null
    printf '\0'
done
say ok "$stat_line"
