# The demo copies a file over verbs where the device is Soft-RoCE.

head -c 3000000 /dev/urandom >"$SCRATCH/file"
on a "$EXAMPLES/demo" "$SCRATCH/file" --out "$SCRATCH/copy" | tee "$SCRATCH/said"
grep -q '^Path  *verbs' "$SCRATCH/said"
cmp "$SCRATCH/file" "$SCRATCH/copy"
