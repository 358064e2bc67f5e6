# Connections between two hosts: both ways of making them, a lossy link, and a host that dies.

play() { on "$1" "$TEST_connect" "guests::$2" --exact --ignored --nocapture </dev/null; }
keepalive_timeout_ms=10000

echo "The guests connect over TCP and by blob, and move 64 MiB under loss and delay."
impair loss 1% delay 1ms
play a survivor >"$SCRATCH/survivor" &
survivor=$!
await_line "$SCRATCH/survivor" listening
play b victim >"$SCRATCH/victim" &
await_line "$SCRATCH/victim" 'idle$|FAILED' 500
await_line "$SCRATCH/survivor" watching 10

echo "One guest is killed while idle, and the other says so within the keepalive timeout."
if grep lost: "$SCRATCH/survivor"; then exit 1; fi
kill_guest b
killed=$(date +%s%3N)
await_line "$SCRATCH/survivor" lost:
elapsed=$(($(date +%s%3N) - killed))
echo "It took $elapsed ms."
((elapsed <= keepalive_timeout_ms))

echo "Its replacement, at the same address and with a smaller MTU, is accepted."
boot_guest b
impair
on b ip link set eth0 mtu 1500 </dev/null
play b replacement
wait "$survivor"
on b ip link set eth0 mtu 9000 </dev/null
cat "$SCRATCH/survivor"
