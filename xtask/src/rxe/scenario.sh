# The functions of a two-guest scenario. The scenario's path is $1.
set -euo pipefail

# on a|b COMMAND...: runs a command in a guest.
on() { "$XTASK" guest run "$1" -- "${@:2}"; }

# kill_guest a|b: cuts a guest's power.
kill_guest() { "$XTASK" guest kill "$1"; }

# boot_guest a|b: boots a replacement at the same address, with a link that is not impaired.
boot_guest() { "$XTASK" guest boot "$1"; }

# impair NETEM_OPTIONS...: spoils what each guest sends. With no options, mends the link.
impair() {
    on a tc qdisc replace dev eth0 root netem limit 100000 "$@" </dev/null
    on b tc qdisc replace dev eth0 root netem limit 100000 "$@" </dev/null
}

# await_line FILE REGEX [SECONDS]: waits until a line of a file matches.
await_line() {
    local deadline=$((SECONDS + ${3:-120}))
    until grep -Eqs -- "$2" "$1"; do
        if ((SECONDS > deadline)); then
            echo "no line of $1 came to match: $2" >&2
            cat "$1" >&2
            return 1
        fi
        sleep 0.1
    done
}

source "$1"
