#!/bin/sh
# Asks the clawk on this terminal to open an address in the user's browser.
case $1 in
https://*) printf '\033]7788;%s\007' "$1" >"${CLAWK_TTY:-/dev/tty}" ;;
*)
    echo "xdg-open: only an https address can be opened on the host" >&2
    exit 3
    ;;
esac
