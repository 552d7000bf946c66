#!/bin/sh
status=0
expect() {
  got=$(printf '%b' "$1" | ./total.sh)
  if [ "$got" = "$2" ]; then
    printf '\033[32mok\033[0m    %s\n' "$3"
  else
    printf '\033[1;31mFAIL\033[0m  %s: expected %s, got %s\n' "$3" "$2" "$got"
    status=1
  fi
}
expect '' 0 'an empty order'
expect 'mug 1\n' 800 'one item'
expect 'tea 2\n' 700 'two of one item'
expect 'tea 3\nspoon 4\n' 1550 'several of several'
exit $status
