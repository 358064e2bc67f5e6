#pragma once
#include "rig.h"

// transfers.c
void reliable(void), unreliable(void), datagrams(void), gather_and_scatter(void), atomics(void),
    fence(void), streams(void), shared_receives(void), notifications(void);
// failures.c
void local_protection(void), remote_protection(void), bad_receives(void), absent_peers(void),
    flushes(void), refusals(void);
