# The RPC examples. The key-value store has its server in one guest and its client in the other.

on a "$EXAMPLES/kv" serve "$A:7476" >"$SCRATCH/server" &
server=$!
await_line "$SCRATCH/server" '^listening on'
on b "$EXAMPLES/kv" client "$A:7476" >"$SCRATCH/client"
wait "$server"

grep -x 'scanned 50 values in order' "$SCRATCH/client"
grep -x 'put and got 8388608 bytes intact' "$SCRATCH/client"
grep -x 'served 104 requests' "$SCRATCH/server"

"$EXAMPLES/stale_reply" | grep -x 'client: stale_timed_out = 1'

# So does the block store, whose file is then read without it.
on a "$EXAMPLES/block_store" serve "$A:7477" "$SCRATCH/disk" >"$SCRATCH/store" &
server=$!
await_line "$SCRATCH/store" '^listening on'
on b "$EXAMPLES/block_store" client "$A:7477" | grep -x 'read them back intact'
wait "$server"
grep -x 'served 67 requests' "$SCRATCH/store"
[ "$(on a od -An -tu1 -j 8191 -N 2 "$SCRATCH/disk" | xargs)" = '7 160' ]
