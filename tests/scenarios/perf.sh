# `bluebell doctor` and `bluebell perf` on two hosts, and perf's WRITE latency beside perftest's.

echo "Both hosts pass the doctor."
on a "$BLUEBELL" doctor
on b "$BLUEBELL" doctor >/dev/null

echo "Every safe model moves checked data between them."
on b "$BLUEBELL" perf --listen "$B" 2>"$SCRATCH/listener" &
listener=$!
await_line "$SCRATCH/listener" "listening on"
on a "$BLUEBELL" perf "$B" --check --sizes 1,9000 --batches 4 --iterations 10 --json >"$SCRATCH/figures"
wait "$listener"
[[ $(grep -c '"kind":"latency","rig":"rxe"' "$SCRATCH/figures") == 16 ]]

# Reported and not judged, since the two take turns on a machine that may be busy.
echo "Median latency of an 8-byte WRITE, with both ends in one guest:"
on a bash -euo pipefail -s <<'SCRIPT'
await_port() {
    for _ in $(seq 300); do
        [[ $(ss -Hltn "sport = $1") ]] && return
        sleep 0.2
    done
    return 1
}
# The kernel's figure, since perftest's own calibration fails when the host preempts the guest.
mhz=$(awk '/^cpu MHz/ { print $4; exit }' /proc/cpuinfo)
# Each end has a core of its own, or the two would wait out each other's time slices.
for run in $(seq "${RUNS:-1}"); do
    port=$((18600 + 2 * run))
    options=(--ib-dev rxe0 --gid-index 1 --size 8 --iters 300 --report-cycles --port "$port")
    taskset -c 1 ib_write_lat "${options[@]}" >/dev/null &
    await_port "$port"
    theirs=$(taskset -c 0 ib_write_lat "${options[@]}" 127.0.0.1 |
        awk -v mhz="$mhz" '$1 == 8 { print $5 / mhz }')
    wait $!

    port=$((port + 1))
    "$BLUEBELL" perf --listen "127.0.0.1:$port" --cpu 1 2>/dev/null &
    await_port "$port"
    ours=$("$BLUEBELL" perf "127.0.0.1:$port" --cpu 0 -m write -s 8 -b 1 -n 300 --json |
        sed -n 's/.*"p50_ns":\([0-9]*\).*/\1/p')
    wait $!
    awk -v ours="$ours" -v theirs="$theirs" 'BEGIN {
        if (!(ours > 0 && theirs > 0)) exit 1
        printf "rxe: bluebell perf %.1f us, ib_write_lat %.1f us, ratio %.2f\n", ours / 1000, theirs, ours / 1000 / theirs
    }'
done
SCRIPT
