# Takes path. Prints how many hard links it has.

must stat -c %h "$path"
say ok "$output"
