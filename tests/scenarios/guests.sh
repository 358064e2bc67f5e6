# The rig itself: what the other scenarios take for granted.

echo "Streams, the environment and the exit status pass through, and files reach the host."
status=0
echo input | WORD=word on a sh -c 'cat; echo "$WORD" >&2; echo kept >"$SCRATCH/file"; exit 3' \
    >"$SCRATCH/out" 2>"$SCRATCH/err" || status=$?
[[ $status == 3 && $(cat "$SCRATCH"/{out,err,file} | xargs) == "input word kept" ]]

echo "The cable joins the guests, and impairing it has an effect."
reaches_b() { on a busybox ping -c 1 -W "$1" "$B" >/dev/null; }
reaches_b 30
impair loss 100%
if reaches_b 1; then exit 1; fi
impair
reaches_b 30
