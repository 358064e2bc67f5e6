# A resumable link over two cables, one of which is cut, and multicast that loses 1% of its packets.

play() { on "$1" "$TEST_mailbox" "guests_outlasting::$2" --exact --ignored --nocapture </dev/null >"$SCRATCH/$2"; }
count() { sed -n "s/^$1 \([0-9]*\)$/\1/p" "$SCRATCH/$2"; }

echo "The link goes on over the second cable, and nothing is lost."
number=0
for guest in a b; do
    number=$((number + 1))
    on "$guest" sh -c "ip link set eth1 mtu 9000 up && ip address replace 10.77.1.$number/24 dev eth1 &&
        rdma link add rxe1 type rxe netdev eth1" </dev/null
done
play a listen &
listener=$!
await_line "$SCRATCH/listen" listening
play b dial &
dialer=$!
await_line "$SCRATCH/dial" 'under way on 2 paths'
impair loss 100%
wait "$dialer"
wait "$listener"
tail -n 12 "$SCRATCH/dial"
(($(count sent dial) == $(count received listen) && $(count sent listen) == $(count received dial)))
for guest in a b; do
    on "$guest" sh -c 'rdma link delete rxe1 && ip link set eth1 down' </dev/null
done

echo "Multicast with recovery delivers everything."
impair loss 1%
play a publish &
publisher=$!
await_line "$SCRATCH/publish" listening
play b subscribe
wait "$publisher"
cat "$SCRATCH/subscribe"
grep -q '1 passed' "$SCRATCH/subscribe"
