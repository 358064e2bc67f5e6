# The plain-verbs program prints on Soft-RoCE what it prints on the simulator, apart from the
# lines on which Soft-RoCE is known to depart from the specification.

cd tests/verbs_programs
(cd c && cc -O1 portable.c rig.c transfers.c failures.c -libverbs -o "$SCRATCH/portable")
on a "$SCRATCH/portable" >"$SCRATCH/printed"

# A newer kernel may have mended any of them, so each line may be either.
awk 'FILENAME == ARGV[1] { if (!/^#/) departure[$0]; next }
     FILENAME == ARGV[2] { expected[FNR] = $0; next }
     { print ($0 in departure) ? expected[FNR] : $0 }' \
    rxe-departures.txt portable.txt "$SCRATCH/printed" | diff portable.txt -
