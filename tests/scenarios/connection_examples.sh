# The examples that show how to connect.

echo "ping_pong plays between the guests."
on a "$EXAMPLES/ping_pong" listen "$A:7472" </dev/null >"$SCRATCH/pong" &
pong=$!
await_line "$SCRATCH/pong" '^listening'
on b "$EXAMPLES/ping_pong" connect "$A:7472" </dev/null | grep '^1000 round trips on rxe0 (verbs)'
wait "$pong"
grep "^returned 1000 balls to .* at $B " "$SCRATCH/pong"

echo "tokio sleeps on both data paths."
on a "$EXAMPLES/tokio" </dev/null >"$SCRATCH/verbs"
"$BLUEBELL" sim -- "$EXAMPLES/tokio" >"$SCRATCH/direct"
for path in verbs direct; do
    grep "^on .* ($path" "$SCRATCH/$path"
    grep 'add up to 2870$' "$SCRATCH/$path"
done
