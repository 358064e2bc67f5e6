# librdmacm between two hosts: bluebell with rdma-core's rping in both roles, and multicast.

echo "bluebell calls rping."
on a rping -s -a "$A" -V -v </dev/null >"$SCRATCH/rping" 2>&1 &
rping=$!
until on a rdma resource show cm_id </dev/null | grep -q LISTEN; do kill -0 "$rping"; done
on b "$EXAMPLES/rping" call "$A:7174" 10 </dev/null | grep 'round 9 came back'
wait "$rping"
grep 'server ping data: bluebell says 9' "$SCRATCH/rping"

echo "rping calls bluebell."
on a "$EXAMPLES/rping" serve "$A:7175" </dev/null >"$SCRATCH/server" &
server=$!
await_line "$SCRATCH/server" '^listening'
on b rping -c -a "$A" -p 7175 -V -v -C 10 </dev/null | grep 'ping data: rdma-ping-9'
wait "$server"

echo "A mailbox connects through librdmacm, and datagrams go to a group and back to their sender."
play() { on "$1" "$TEST_connect" "librdmacm::$2" --exact --ignored --nocapture </dev/null; }
play a member >"$SCRATCH/member" &
member=$!
await_line "$SCRATCH/member" listening
play b sender
wait "$member"
grep 'ok. 1 passed' "$SCRATCH/member"
