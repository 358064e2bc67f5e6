# The gateway example admits a trader from the other guest on one thread, and matches its orders on another.

on a "$EXAMPLES/gateway" serve "$A:7478" >"$SCRATCH/gateway" &
gateway=$!
await_line "$SCRATCH/gateway" '^listening on'
on b "$EXAMPLES/gateway" trade "$A:7478" >"$SCRATCH/trader"
wait "$gateway"

grep -x 'Filled(Fill { id: OrderId(2), against: OrderId(1), price: 995 })' "$SCRATCH/trader"
grep -x 'matched 4 requests' "$SCRATCH/gateway"
