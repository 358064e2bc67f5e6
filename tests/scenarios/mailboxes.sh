# Every arrival mode that Soft-RoCE allows, and a snapshot, across a cable that loses packets.

impair loss 1%
on b "$TEST_mailbox" --ignored --nocapture --exact guests::listen >"$SCRATCH/listener" &
listener=$!
await_line "$SCRATCH/listener" listening
on a "$TEST_mailbox" --ignored --exact guests::dial | tee "$SCRATCH/dialer"
wait "$listener"
grep -q '1 passed' "$SCRATCH/dialer"
grep -q '1 passed' "$SCRATCH/listener"
